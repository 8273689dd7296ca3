package service

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/host"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempUnits(t *testing.T) units {
	return units{local: t.TempDir(), packaged: []string{t.TempDir()}}
}

// twice checks that an action makes a change, and then none.
func twice(t *testing.T, action func() (bool, error)) {
	t.Helper()
	for _, want := range []bool{true, false} {
		if changed, err := action(); err != nil || changed != want {
			t.Fatalf("got %v, %v; want %v", changed, err, want)
		}
	}
}

func installer(u units, executable string) func() (bool, error) {
	return func() (bool, error) { return u.install(executable) }
}

func TestInstallAndUninstall(t *testing.T) {
	u := tempUnits(t)
	twice(t, installer(u, "/usr/bin/kubetend"))
	twice(t, installer(u, "/opt/bin/kubetend"))
	check(t, os.Truncate(u.file(), 0))
	twice(t, installer(u, "/opt/bin/kubetend"))
	if data, err := os.ReadFile(u.link()); !strings.Contains(string(data), "\nExecStart=/opt/bin/kubetend run\n") {
		t.Errorf("enabled unit: %s, %v", data, err)
	}
	twice(t, u.uninstall)
	if host.Exists(u.file()) || host.Exists(u.link()) {
		t.Error("files remain")
	}
}

func TestUnitsOfOthersAreEnabledAndKept(t *testing.T) {
	for _, owner := range []string{"package", "operator"} {
		u := tempUnits(t)
		path := u.file()
		if owner == "package" {
			twice(t, installer(u, "/usr/local/bin/kubetend"))
			path = filepath.Join(u.packaged[0], Unit)
		}
		check(t, os.WriteFile(path, []byte(owner), 0o644))
		twice(t, installer(u, "/usr/bin/kubetend"))
		if !sameFile(u.link(), path) || owner == "package" && host.Exists(u.file()) {
			t.Errorf("the %s's unit is not in force", owner)
		}
		twice(t, u.uninstall)
		if data, _ := os.ReadFile(path); string(data) != owner {
			t.Errorf("the %s's unit became %q", owner, data)
		}
	}
}

func TestThePackagedUnitIsTheOneThatUpWrites(t *testing.T) {
	u := tempUnits(t)
	twice(t, installer(u, "/usr/bin/kubetend"))
	if written, err := os.ReadFile(u.file()); string(written) != header+unitText {
		t.Errorf("%v:\n%s", err, written)
	}
}

func TestPackagedProgram(t *testing.T) {
	u := units{local: t.TempDir(), packaged: []string{t.TempDir(), t.TempDir()}}
	want := func(when, program string) {
		t.Helper()
		if got := u.packagedProgram(); got != program {
			t.Errorf("%s: got %q, want %q", when, got, program)
		}
	}
	pack := func(dir, program string) {
		unit, err := UnitFile(program)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, Unit), unit, 0o644))
	}
	twice(t, installer(u, "/usr/local/bin/kubetend"))
	want("with no package", "")
	pack(u.packaged[1], "/no/such/kubetend")
	want("with its program gone", "")
	pack(u.packaged[1], "/bin/true")
	want("behind kubetend's own unit", "/bin/true")
	pack(u.packaged[0], "/bin/false")
	want("with two", "/bin/false")
	pack(u.local, "/bin/sh")
	want("behind the operator's unit", "")
}

func TestRefusals(t *testing.T) {
	u := tempUnits(t)
	for _, path := range []string{"kubetend", "/opt/a b", "/opt/%h", "/a\nUser=x"} {
		if _, err := u.install(path); err == nil || host.Exists(u.file()) {
			t.Errorf("%q was accepted", path)
		}
	}
	check(t, os.Symlink(os.DevNull, u.file()))
	_, err := u.install("/usr/bin/kubetend")
	if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != CodeServiceMasked {
		t.Errorf("masked: %v", err)
	}
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		testenv.Skipf(t, "%v", err)
	}
	u := tempUnits(t)
	twice(t, installer(u, "/bin/true"))
	if out, err := exec.Command("systemd-analyze", "verify", u.file()).CombinedOutput(); err != nil || strings.Contains(string(out), Unit) {
		t.Errorf("%v: %s", err, out)
	}
}

func TestStartDetached(t *testing.T) {
	t.Setenv("SECRET", "leaked")
	dir := t.TempDir()
	program, log := filepath.Join(dir, "daemon"), filepath.Join(dir, "log", "console.log")
	const script = "#!/bin/sh\necho \"$* $(pwd) leader=$(($(cut -d' ' -f6 /proc/$$/stat) == $$)) $SECRET\" >&2\n"
	check(t, os.WriteFile(program, []byte(script), 0o755))
	check(t, startDetached(program, []string{"run"}, []string{systemPath}, log))
	var out []byte
	for deadline := time.Now().Add(20 * time.Second); len(out) == 0 && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		out, _ = os.ReadFile(log)
	}
	if string(out) != "run / leader=1 \n" {
		t.Errorf("log: %q", out)
	}
}

func TestLastingPath(t *testing.T) {
	download, system := t.TempDir(), t.TempDir()
	self, fallback := filepath.Join(download, "kubetend"), filepath.Join(system, "kubetend")
	check(t, os.WriteFile(self, []byte("program"), 0o700))
	if got, err := lastingPath(self, []string{download}, fallback); got != self || host.Exists(fallback) {
		t.Errorf("already lasting: %q, %v", got, err)
	}
	var copies [2]os.FileInfo
	for i := range copies {
		got, err := lastingPath(self, []string{system}, fallback)
		check(t, err)
		copies[i], err = os.Stat(got)
		check(t, err)
	}
	if data, _ := os.ReadFile(fallback); string(data) != "program" || copies[0].Mode() != 0o755 || !os.SameFile(copies[0], copies[1]) {
		t.Errorf("the copy holds %q with mode %s, or was written twice", data, copies[0].Mode())
	}
}
