// Package packaging_test tests the shell scripts of this folder.
package packaging_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/host/service"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runScript runs a package script for a node in a temporary root, whose service
// runs program. Its init's tools fail, and it returns what they were asked to do.
func runScript(t *testing.T, initFile, program, call string) string {
	t.Helper()
	root := t.TempDir()
	script, err := service.OpenRCScript(program)
	check(t, err)
	tool := `#!/bin/sh
		[ "$1" = show ] && exec echo 'ExecStart={ path=` + program + ` ; argv[]=` + program + ` run ; }'
		echo "$*" >>"$DPKG_ROOT/calls"; exit 1`
	const state = "var/lib/kubetend/state.json"
	for path, text := range map[string]string{
		initFile: "", state: "{}", "calls": "", "etc/init.d/kubetend": string(script),
		"bin/systemctl": tool, "bin/rc-service": tool, "bin/rc-update": tool,
	} {
		path = filepath.Join(root, path)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(text), 0o755))
	}
	args := strings.Fields("scripts/" + call)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = []string{"DPKG_ROOT=" + root, "PATH=" + root + "/bin:/usr/bin:/bin"}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(call, "preremove") && len(out) > 0 {
		t.Errorf("%s: %v: %s", call, err, out)
	}
	_, err = os.Stat(filepath.Join(root, state))
	check(t, err)
	calls, err := os.ReadFile(filepath.Join(root, "calls"))
	check(t, err)
	return strings.ReplaceAll(strings.TrimSpace(string(calls)), "\n", "; ")
}

func TestPackageScripts(t *testing.T) {
	const systemd, openRC, packaged = "run/systemd/system/x", "run/openrc/softlevel", "/usr/bin/kubetend"
	for _, c := range []struct{ deb, rpm, systemd, openRC string }{
		{"postinstall configure", "postinstall 1", "daemon-reload", ""},
		{"postinstall configure 1.0.0", "postinstall 2", "daemon-reload; try-restart kubetend.service", "--ifstarted kubetend restart"},
		{"postinstall abort-upgrade 1.0.1", "postinstall 1", "daemon-reload", ""},
		{"preremove upgrade 1.0.1", "preremove 1", "", ""},
		{"preremove remove", "preremove 0", "disable --now kubetend.service", "--ifstarted kubetend stop; --quiet del kubetend default"},
		{"postremove purge", "postremove 0", "daemon-reload", ""},
	} {
		for _, call := range []string{c.deb, c.rpm} {
			for initFile, want := range map[string]string{systemd: c.systemd, openRC: c.openRC, "no-init": ""} {
				if got := runScript(t, initFile, packaged, call); got != want {
					t.Errorf("%s with %s: got %q, want %q", call, initFile, got, want)
				}
				if got := runScript(t, initFile, "/usr/local/bin/kubetend", call); strings.Contains(got, "kubetend") {
					t.Errorf("%s with %s touches a daemon that is not the package's: %q", call, initFile, got)
				}
			}
		}
	}
}

func TestVersion(t *testing.T) {
	version, err := filepath.Abs("version")
	check(t, err)
	dir := t.TempDir()
	for _, step := range []struct{ do, want string }{
		{"touch a", ``},
		{"git init -q; git add a; git commit -qm a", `v0\.0\.0\+20260102030405\.g\w{12}`},
		{"git tag v1.2.3; git tag other", `v1\.2\.3`},
		{"echo b >a", `v1\.2\.3\+20260102030405\.g\w{12}\.dirty`},
		{"git commit -qam b", `v1\.2\.3\+20260102030405\.g\w{12}`},
	} {
		cmd := exec.Command("sh", "-ec", step.do+`; "$0"`, version)
		cmd.Dir = dir
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "GIT_COMMITTER_DATE=2026-01-02T04:04:05+01:00",
			"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com",
		}
		if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(`^`+step.want+`\n?$`).Match(out) {
			t.Errorf("after %q: %v: %q", step.do, err, out)
		}
	}
}
