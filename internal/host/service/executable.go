package service

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// OtherProgram returns the program of a packaged unit, or "" if there is none
// or it is this one.
func OtherProgram() string {
	if program := hostUnits().packagedProgram(); Systemd() && !sameFile(program, "/proc/self/exe") {
		return program
	}
	return ""
}

// Executable returns the program that the service is to run: a package's, or this
// one at a path that outlasts a reboot. Unless it runs from a system folder, that
// is a copy in /usr/local/bin.
func Executable() (string, error) {
	// A copy would hide the package's program from the shell, and miss its upgrades.
	if program := OtherProgram(); program != "" {
		return program, nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find this program: %w", err)
	}
	dirs := []string{"/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/opt/bin"}
	return lastingPath(self, dirs, "/usr/local/bin/kubetend")
}

func lastingPath(self string, dirs []string, fallback string) (string, error) {
	for _, dir := range dirs {
		// Some distributions make these folders links.
		if sameFile(dir, filepath.Dir(self)) {
			return self, nil
		}
	}
	program, err := os.ReadFile(self)
	if err == nil {
		err = durable.WriteFile(fallback, program, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("copy this program to a lasting place: %w", err)
	}
	return fallback, nil
}
