package service

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/problem"
)

// header tells the unit that kubetend wrote from one that it must leave alone.
const header = "# Written by kubetend. Put changes in a drop-in: systemctl edit kubetend\n"

// plainPath has nothing that systemd would split, unquote or expand.
var plainPath = regexp.MustCompile(`^/[\w/.+-]+$`)

func unitFile(executable string) ([]byte, error) {
	if !plainPath.MatchString(executable) {
		return nil, fmt.Errorf("the path %q is relative or has characters that are special to systemd", executable)
	}
	option := unit.NewUnitOption
	body, err := io.ReadAll(unit.Serialize([]*unit.UnitOption{
		option("Unit", "Description", "kubetend, which keeps this machine a Kubernetes node"),
		option("Unit", "After", "network.target containerd.service crio.service"),
		option("Unit", "StartLimitIntervalSec", "0"),
		option("Service", "Type", "notify"),
		option("Service", "ExecStart", executable+" run"),
		// Minimal hosts have no kill program.
		option("Service", "ExecReload", "systemctl kill --kill-who=main --signal=HUP %n"),
		option("Service", "Restart", "on-failure"),
		option("Service", "RestartSec", "1"),
		// Children and pods live in other cgroups. What is left in this one, such
		// as a kubeadm run, must not go on beside the next daemon.
		option("Service", "KillMode", "mixed"),
		option("Install", "WantedBy", "multi-user.target"),
	}))
	return append([]byte(header), body...), err
}

// units names the folders in which systemd looks for the unit.
type units struct {
	local    string
	packaged []string
}

func hostUnits() units {
	return units{local: "/etc/systemd/system", packaged: []string{"/usr/lib/systemd/system", "/lib/systemd/system"}}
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
	if foreign, err := u.foreign(); foreign || err != nil {
		return u.file(), false, err
	}
	for _, dir := range u.packaged {
		if path = filepath.Join(dir, Unit); exists(path) {
			// A unit from before the package was installed would hide it.
			return path, exists(u.file()), durable.Remove(u.file())
		}
	}
	data, err := unitFile(executable)
	if err != nil || durable.Holds(u.file(), data, 0o644) {
		return u.file(), false, err
	}
	return u.file(), true, durable.WriteFile(u.file(), data, 0o644)
}

func (u units) uninstall() (bool, error) {
	changed := exists(u.link())
	if err := durable.Remove(u.link()); err != nil {
		return changed, err
	}
	if foreign, err := u.foreign(); foreign || err != nil {
		return changed, err
	}
	changed = changed || exists(u.file())
	return changed, durable.Remove(u.file())
}

// foreign reports whether the operator put the local unit there. An empty file
// counts as damage.
func (u units) foreign() (bool, error) {
	info, err := os.Lstat(u.file())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return true, err
	}
	data, err := os.ReadFile(u.file())
	return len(data) > 0 && !bytes.HasPrefix(data, []byte(header)), err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
