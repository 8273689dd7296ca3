package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

func TestAChildStandsAlone(t *testing.T) {
	r := newRig(t)
	s := spec("idle")
	s.Env = []string{"A=b c", "NOTIFY_SOCKET=/nowhere", "WATCHDOG_USEC=1"}
	pid := r.start(s)
	r.announced("idle")

	if env := environment(pid); len(env) != 2 || env[0] != "A=b c" || !strings.HasPrefix(env[1], markerVariable) {
		t.Errorf("environment: %q", env)
	}
	if stat := must(readStat(pid)); stat.session != pid || stat.group != pid {
		t.Errorf("not a session leader: %+v", stat)
	}
	if !hasOpen(pid, r.logPath()) || must(os.Stat(r.logPath())).Mode() != 0o600 {
		t.Error("the child does not write straight to a private log")
	}
	if r.opts.Systemd && !strings.Contains(read(procPath(pid, "cgroup")), "/kubetend-kid-") {
		t.Errorf("not in a scope: %s", read(procPath(pid, "cgroup")))
	}
	if again := r.start(spec("stubborn")); again != pid {
		t.Errorf("a second Start replaced %d with %d", pid, again)
	}
	r.Close()
	if !lives(pid) || !errors.Is(r.Start(t.Context(), s), errClosed) {
		t.Error("Close must leave the child, and refuse further commands")
	}
}

func TestOpenFileLimitIsRaised(t *testing.T) {
	r := newRig(t)
	// Not a Go program, which would raise its own limit.
	pid := r.start(Spec{Name: "kid", Path: must(exec.LookPath("sleep")), Args: []string{"60"}})
	var limit unix.Rlimit
	must(0, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	if limit.Cur != limit.Max || limit.Max > openFiles {
		t.Errorf("limit: %+v", limit)
	}
}

func TestStop(t *testing.T) {
	for _, tc := range []struct {
		role    string
		frozen  bool
		timeout time.Duration
	}{{"graceful", false, time.Hour}, {"graceful", true, time.Hour}, {"stubborn", false, time.Millisecond}, {"stubborn", true, time.Millisecond}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			r := newRig(t)
			s := spec(tc.role)
			s.StopTimeout = tc.timeout
			r.start(s)
			pid := r.announced(tc.role)
			if tc.frozen {
				must(0, syscall.Kill(pid, syscall.SIGSTOP))
			}
			r.stop()
			r.stop()
			if lives(pid) || r.Status("kid") != (Status{Name: "kid"}) || len(r.exits) > 0 {
				t.Errorf("lives %v, status %+v, %d exits reported", lives(pid), r.Status("kid"), len(r.exits))
			}
			if said := strings.Contains(read(r.logPath()), "goodbye"); said != (tc.role == "graceful") {
				t.Errorf("log: %q", read(r.logPath()))
			}
		})
	}
}

func TestOrphansAreSweptButNotTheSpared(t *testing.T) {
	for _, how := range []string{"stop", "crash", "stop unadopted", "crash unwatched"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			shim := r.shim()
			if strings.Contains(how, " un") {
				r.killedDaemon("daemon", "fork", shim)
			} else {
				r.start(spec("fork", shim))
			}
			main := r.announced("fork")
			wantAlive := map[int]bool{main: false, r.announced("marked"): false, r.announced("shim"): true, r.announced("pod"): true}
			inSession := r.announced("in-session")
			if how != "crash unwatched" { // Then the session proves nothing.
				wantAlive[inSession] = false
			}
			switch how {
			case "crash":
				kill(main)
				r.awaitReplacement(main)
			case "crash unwatched":
				kill(main)
				eventually(t, "the exit", func() bool { return !lives(main) })
				r.start(spec("idle"))
			default:
				r.stop()
			}
			for pid, want := range wantAlive {
				if lives(pid) != want {
					t.Errorf("process %d: alive should be %v in\n%s", pid, want, read(r.logPath()))
				}
			}
			if how == "crash" { // The second run has a family too.
				eventually(t, "the second family", func() bool { return strings.Count(read(r.logPath()), "idle=") == 2 })
				r.proc().Spare = nil
				r.stop()
			}
		})
	}
}

func (r *rig) proc() *process {
	c := r.children["kid"]
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.proc
}

func TestFUSEHelperIsSpared(t *testing.T) {
	if err := unix.Access("/dev/fuse", unix.R_OK); err != nil {
		testenv.Skipf(t, "/dev/fuse: %v", err)
	}
	r := newRig(t)
	r.start(spec("fuse"))
	helper := r.announced("helper")
	r.stop()
	if !lives(helper) {
		t.Error("the helper was killed")
	}
}

func TestCrashLoopBacksOffAndStartCutsItShort(t *testing.T) {
	r := newRig(t)
	r.start(spec("crash"))
	for range 2 {
		if exit := <-r.exits; exit != (Exit{Name: "kid", Status: "exit status 2"}) {
			t.Errorf("exit: %+v", exit)
		}
	}
	want := Status{Name: "kid", Restarts: 1, QuickExits: 2, Backoff: time.Hour, LastExit: "exit status 2", LastOutput: "Error: unknown flag: --bogus"}
	if got := r.All(); !slices.Equal(got, []Status{want}) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	r.start(spec("idle"))
	kill(r.announced("idle"))
	<-r.exits
	if got := r.Status("kid"); got.LastExit != "signal: killed" || strings.Contains(got.LastOutput, "bogus") {
		t.Errorf("an earlier run is blamed: %+v", got)
	}
}

func TestAStableRunResetsTheBackoff(t *testing.T) {
	r := newRig(t, func(o *Options) { o.StableAfter = 100 * time.Millisecond })
	pid := r.start(spec("idle"))
	for range 3 {
		kill(pid)
		status := r.awaitReplacement(pid)
		pid = status.PID
		eventually(t, "a stable run", func() bool { return time.Since(status.Since) > r.opts.StableAfter })
		if got := r.Status("kid"); got.QuickExits != 0 {
			t.Fatalf("status: %+v", got)
		}
	}
}

func TestBackoff(t *testing.T) {
	opts := New(Options{}).opts
	for exits, want := range map[int]time.Duration{0: 0, 1: 0, 2: 500 * time.Millisecond, 4: 2 * time.Second, 8: 30 * time.Second, 1 << 30: 30 * time.Second} {
		if got := opts.backoff(exits); got != want {
			t.Errorf("after %d exits: %s, want %s", exits, got, want)
		}
	}
}

func TestAdoptionAfterTheDaemonWasKilled(t *testing.T) {
	r := newRig(t)
	r.killedDaemon("daemon", "idle")
	pid := r.announced("idle")
	if all := r.All(); len(all) != 1 || !all[0].Running || all[0].PID != pid {
		t.Fatalf("before adoption: %+v, want PID %d", all, pid)
	}
	if got := r.start(spec("stubborn")); got != pid {
		t.Fatalf("adoption replaced %d with %d", pid, got)
	}
	kill(pid)
	<-r.exits
	if next := r.awaitReplacement(pid); next.PID != r.announced("stubborn") || next.Restarts != 1 {
		t.Errorf("the new spec should serve the next run: %+v", next)
	}
}

func TestDaemonKilledBeforeTheRecordLeavesNoInstance(t *testing.T) {
	r := newRig(t)
	out := r.killedDaemon("daemon-at-gate")
	gate := announced(t, out, "gate")
	eventually(t, "the gate to exit", func() bool { return !lives(gate) })
	if strings.Contains(read(out), "idle=") {
		t.Error("the program ran")
	}
}

func TestAForeignProcessIsNeverSignalled(t *testing.T) {
	for name, spoil := range map[string]func(*record){
		"start time": func(rec *record) { rec.StartTicks += 1000 },
		"boot":       func(rec *record) { rec.BootID = "earlier" },
		"marker":     func(rec *record) { rec.Marker = "other" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.killedDaemon("daemon", "idle")
			pid := r.announced("idle")
			rec := must(readRecord(r.opts.RunDir, "kid"))
			spoil(&rec)
			must(0, writeRecord(r.opts.RunDir, "kid", rec))
			running := r.Status("kid").Running
			r.stop()
			if running || !lives(pid) {
				t.Errorf("taken for the child: %v; survived: %v", running, lives(pid))
			}
		})
	}
}

func TestAZombieIsDead(t *testing.T) {
	cmd := exec.Command("true")
	must(0, cmd.Start())
	defer func() { _ = cmd.Wait() }()
	rec := record{PID: cmd.Process.Pid, StartTicks: must(readStat(cmd.Process.Pid)).startTicks}
	eventually(t, "the zombie to count as dead", func() bool { return !rec.alive() })
}

func TestAHeldPortNamesItsHolder(t *testing.T) {
	r := newRig(t)
	l, port := listen()
	s := spec("idle")
	s.Ports = []int{port}
	err := r.Start(t.Context(), s)
	if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != CodePortHeld || !strings.Contains(p.Message, describe(os.Getpid())) {
		t.Errorf("got %v", err)
	}
	// An undo has to be able to stop what could not start.
	must(0, r.Stop(t.Context(), "kid"))
	must(0, l.Close())
	eventually(t, "a start", func() bool { return r.Start(t.Context(), s) == nil })
}

func TestStartsThatFail(t *testing.T) {
	r := newRig(t)
	if err := r.Start(t.Context(), Spec{Name: "../kid", Path: self()}); err == nil {
		t.Error("a path was accepted as a name")
	}
	missing := Spec{Name: "kid", Path: "/no/such/program"}
	if err := r.Start(t.Context(), missing); err == nil || !strings.Contains(err.Error(), "/no/such/program: no such file") {
		t.Errorf("got %v", err)
	}
	pid := r.start(spec("idle"))
	r.start(missing)
	kill(pid)
	if err := <-r.errs; !strings.HasPrefix(err.Error(), "restart kid: ") {
		t.Errorf("reported: %v", err)
	}
	if got := r.Status("kid"); got.Running || got.QuickExits != 2 || !strings.Contains(got.LastExit, "/no/such/program") {
		t.Errorf("status: %+v", got)
	}
}

func TestAnUnwritableLogDoesNotPreventAStart(t *testing.T) {
	r := newRig(t, func(o *Options) { o.LogDir = "/dev/null/log" })
	if pid := r.start(spec("idle")); !lives(pid) || len(r.errs) == 0 {
		t.Errorf("PID %d, %d errors reported", pid, len(r.errs))
	}
}

func TestTheLogIsRotatedUnderTheChild(t *testing.T) {
	r := newRig(t, func(o *Options) { o.MaxLogSize, o.LogInterval = 4000, 10*time.Millisecond })
	r.start(spec("chatty"))
	eventually(t, "rotation", func() bool {
		return strings.Contains(read(r.logPath()+".1"), "xxx") && strings.HasPrefix(read(r.logPath()), "tick")
	})
}

func TestConcurrentCommandsMakeOneInstance(t *testing.T) {
	r := newRig(t)
	pids := make([]int, 8)
	var callers sync.WaitGroup
	for i := range pids {
		callers.Go(func() { pids[i] = r.start(spec("idle")) })
	}
	callers.Wait()
	if len(slices.Compact(pids)) != 1 {
		t.Errorf("PIDs: %v", pids)
	}
}
