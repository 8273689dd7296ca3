package service

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

// header tells the unit that kubetend wrote from one that it must leave alone.
const header = "# Written by kubetend. Put changes in a drop-in: systemctl edit kubetend\n"

var execStart = regexp.MustCompile(`(?m)^ExecStart=(/\S+)`)

// units names the folders in which systemd looks for the unit.
type units struct {
	local    string
	packaged []string
}

func hostUnits() units {
	return units{local: "/etc/systemd/system", packaged: []string{"/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}}
}

func (u units) file() string { return filepath.Join(u.local, Unit) }

// link is what enables the unit. systemd would make it without syncing it.
func (u units) link() string { return filepath.Join(u.local, "multi-user.target.wants", Unit) }

func (u units) install(executable string) (bool, error) {
	path, changed, err := u.provide(executable)
	if err != nil {
		return changed, err
	}
	if sameFile(u.link(), path) {
		return changed, nil
	}
	return true, durable.Symlink(path, u.link())
}

// provide makes sure that there is a unit file, and returns the one in force.
func (u units) provide(executable string) (path string, changed bool, err error) {
	if sameFile(u.file(), os.DevNull) {
		return "", false, &problem.Problem{
			Code:     CodeServiceMasked,
			Severity: problem.Error,
			Message:  Unit + " is masked",
			Remedy:   "Run: systemctl unmask " + Unit,
		}
	}
	if foreign, err := foreign(u.file(), header); foreign || err != nil {
		return u.file(), false, err
	}
	if path = u.packagedFile(); path != "" {
		// A unit from before the package was installed would hide it.
		return path, host.Exists(u.file()), durable.Remove(u.file())
	}
	data, err := UnitFile(executable)
	if err != nil {
		return "", false, err
	}
	data = append([]byte(header), data...)
	return u.file(), !durable.Holds(u.file(), data, 0o644), durable.WriteFile(u.file(), data, 0o644)
}

// packagedFile returns the unit that a package or 'make install' brought, or "".
func (u units) packagedFile() string {
	for _, dir := range u.packaged {
		if path := filepath.Join(dir, Unit); host.Exists(path) {
			return path
		}
	}
	return ""
}

// packagedProgram returns what the packaged unit runs, or "" if that unit will
// not be the one in force.
func (u units) packagedProgram() string {
	// A file that cannot be read is for install or systemd to report.
	hidden, _ := foreign(u.file(), header)
	data, _ := os.ReadFile(u.packagedFile())
	if match := execStart.FindSubmatch(data); !hidden && match != nil && host.Exists(string(match[1])) {
		return string(match[1])
	}
	return ""
}

func (u units) uninstall() (bool, error) {
	changed := host.Exists(u.link())
	if err := durable.Remove(u.link()); err != nil {
		return changed, err
	}
	if foreign, err := foreign(u.file(), header); foreign || err != nil {
		return changed, err
	}
	changed = changed || host.Exists(u.file())
	return changed, durable.Remove(u.file())
}
