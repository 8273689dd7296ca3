package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

func TestOpenRCInstallAndUninstall(t *testing.T) {
	o := openRC{etc: t.TempDir()}
	for _, program := range []string{"/usr/bin/kubetend", "/opt/bin/kubetend"} {
		twice(t, func() (bool, error) { return o.install(t.Context(), program) })
		// OpenRC reads a script into a shell, after settings such as this one.
		const show = `rc_cgroup_cleanup=yes; test -x "$0" && . "$0" && echo $command $command_args $rc_cgroup_cleanup`
		if out, err := exec.Command("sh", "-c", show, o.link()).CombinedOutput(); string(out) != program+" run no\n" {
			t.Errorf("the enabled script: %s, %v", out, err)
		}
	}
	check(t, o.uninstall(t.Context()))
	if host.Exists(o.file()) || host.Exists(o.link()) {
		t.Error("files remain")
	}
	check(t, o.stop(t.Context()))
}

func TestTheOperatorsScriptIsUsedAndKept(t *testing.T) {
	o := openRC{etc: t.TempDir()}
	const script = "#!/bin/sh\necho \"cannot $1\"; test $1 = stop\n"
	check(t, durable.WriteFile(o.file(), []byte(script), 0o755))
	twice(t, func() (bool, error) { return o.install(t.Context(), "/usr/bin/kubetend") })

	err := o.start(t.Context(), "/usr/bin/kubetend")
	if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != CodeServiceFailed || !strings.Contains(p.Evidence, "cannot restart") {
		t.Errorf("a failed start: %v", err)
	}
	check(t, o.stop(t.Context()))

	check(t, o.uninstall(t.Context()))
	if data, _ := os.ReadFile(o.file()); string(data) != script || host.Exists(o.link()) {
		t.Errorf("the script became %q, or is still enabled", data)
	}
}

func TestRetireEndsOnlyOpenRCsSupervisor(t *testing.T) {
	if os.Getenv("RETIRE") != "" {
		ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
		defer stop()
		check(t, Retire(ctx))
		fmt.Println("answered:", ctx.Err() != nil)
		return
	}
	for name, want := range map[string]bool{"supervise-daemon": true, "login-shell": false} {
		parent := filepath.Join(t.TempDir(), name)
		script := fmt.Sprintf("#!/bin/sh\ntrap 'kill $!' TERM\nRETIRE=1 \"$1\" -test.run '^%s$' &\nwait $! || wait $!\n", t.Name())
		check(t, os.WriteFile(parent, []byte(script), 0o755))
		if out, err := exec.Command(parent, os.Args[0]).CombinedOutput(); err != nil || !strings.Contains(string(out), fmt.Sprint("answered: ", want)) {
			t.Errorf("below %s: %v: %s", name, err, out)
		}
	}
}
