// Package hook finds and runs the operator's programs for a requested restart.
package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

const requiredDir = "required"

// leftover matches hidden files and what editors and package managers leave.
var leftover = regexp.MustCompile(`^\.|^#.*#$|~$|\.(bak|old|orig|rej|save|sw[a-p]|tmp|dpkg-\w+|ucf-\w+|rpm(new|save|orig)|pac(new|save)|apk-new)$`)

// Hook is one program.
type Hook struct {
	// Name is the path within the hooks folder, such as required/10-db. One
	// of another folder goes by its whole path.
	Name string
	Path string
	// Required means that the start must wait until the hook has passed.
	Required bool
}

// List returns the hooks in the order in which they run: the files in
// dir/required by name, then the executables in dir by name. Those of more
// folders follow dir's of the same kind. It includes those that cannot or must
// not run, so that Run reports them.
func List(dir string, more ...string) ([]Hook, error) {
	var hooks []Hook
	for _, sub := range []string{requiredDir, ""} {
		for i, folder := range append([]string{dir}, more...) {
			entries, err := os.ReadDir(filepath.Join(folder, sub))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("list hooks: %w", err)
			}
			for _, entry := range entries {
				h := Hook{Path: filepath.Join(folder, sub, entry.Name()), Required: sub == requiredDir}
				if h.Name = h.Path; i == 0 {
					h.Name = filepath.Join(sub, entry.Name())
				}
				listed := slices.ContainsFunc(hooks, func(other Hook) bool { return other.Path == h.Path })
				if !listed && !leftover.MatchString(entry.Name()) && h.meantToRun() {
					hooks = append(hooks, h)
				}
			}
		}
	}
	return hooks, nil
}

func (h Hook) meantToRun() bool {
	info, err := os.Stat(h.Path)
	if err != nil {
		return true // A broken link.
	}
	return !info.IsDir() && (h.Required || executable(info))
}

func executable(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// check refuses a hook that cannot run, or through which a user could gain root.
func (h Hook) check() error {
	target, err := filepath.EvalSymlinks(h.Path)
	if err != nil {
		return h.failure("cannot be read", err.Error(), "Repair or remove "+h.Path+".")
	}
	if info, err := os.Stat(target); err != nil || !executable(info) {
		return h.failure("is not executable", "", "Run chmod +x on "+h.Path+", or remove it.")
	}
	for _, path := range []string{target, filepath.Dir(h.Path)} {
		if exposed, evidence := exposedPart(path); exposed != "" {
			return h.failure("was not run, because users other than root can change it", evidence,
				"Run chown root and chmod go-w on "+exposed+".")
		}
	}
	return nil
}

// exposedPart returns path or a folder above it if another user can write to it.
func exposedPart(path string) (exposed, evidence string) {
	for {
		var stat syscall.Stat_t
		if err := syscall.Stat(path, &stat); err != nil {
			return path, path + ": " + err.Error()
		}
		// In a sticky folder, nobody can replace what root owns.
		sticky := stat.Mode&syscall.S_IFMT == syscall.S_IFDIR && stat.Mode&syscall.S_ISVTX != 0
		if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 && !sticky {
			return path, fmt.Sprintf("%s has owner %d and mode %04o", path, stat.Uid, stat.Mode&0o7777)
		}
		parent := filepath.Dir(path)
		if parent == path {
			return "", ""
		}
		path = parent
	}
}
