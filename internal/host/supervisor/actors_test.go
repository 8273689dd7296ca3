package supervisor

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain lets the test binary play children and daemons.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "play" {
		play(os.Args[2], os.Args[3:])
		return
	}
	os.Exit(m.Run())
}

func play(role string, args []string) {
	switch role {
	case "crash":
		fmt.Println("Error: unknown flag: --bogus\nUsage:\n" + strings.Repeat("  --flag  help\n", 500))
		os.Exit(2)
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
	case "graceful":
		term := make(chan os.Signal, 1)
		signal.Notify(term, syscall.SIGTERM)
		go func() { <-term; fmt.Println("goodbye"); os.Exit(0) }()
	case "chatty":
		fmt.Println(strings.Repeat("x", 5000))
		for range 6000 {
			fmt.Println("tick")
			time.Sleep(10 * time.Millisecond)
		}
	case "fork":
		spawn("in-session", self(), "stubborn", []string{}, false)
		spawn("marked", self(), "stubborn", nil, true)
		spawn("shim", args[0], "shim", nil, false)
	case "shim":
		spawn("pod", self(), "idle", nil, true)
	case "fuse":
		cmd := exec.Command(self(), "play", "idle")
		cmd.Stdin = must(os.Open("/dev/fuse"))
		must(0, cmd.Start())
		fmt.Printf("helper=%d\n", cmd.Process.Pid)
	case "daemon":
		must(0, New(options(args[0])).Start(context.Background(), spec(args[1], args[2:]...)))
	case "daemon-at-gate":
		g := must(newGate(self(), []string{"play", "idle"}, []string{}, os.Stdout))
		fmt.Printf("gate=%d\n", g.cmd.Process.Pid)
		time.AfterFunc(time.Minute, g.abandon)
	}
	fmt.Printf("%s=%d\n", role, os.Getpid())
	time.Sleep(time.Minute)
}

func spawn(label, program, role string, env []string, setsid bool) {
	cmd := exec.Command(program, "play", role)
	cmd.Env, cmd.Stdout, cmd.SysProcAttr = env, os.Stdout, &syscall.SysProcAttr{Setsid: setsid}
	must(0, cmd.Start())
	fmt.Printf("%s=%d\n", label, cmd.Process.Pid)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func self() string { return must(os.Executable()) }

func spec(role string, args ...string) Spec {
	return Spec{Name: "kid", Path: self(), Args: append([]string{"play", role}, args...), StopTimeout: 200 * time.Millisecond, Spare: []string{"test-shim*"}}
}

func options(dir string) Options {
	return Options{
		RunDir:      filepath.Join(dir, "run"),
		LogDir:      filepath.Join(dir, "log"),
		Systemd:     bootedBySystemd() && os.Geteuid() == 0,
		MinBackoff:  time.Hour,
		MaxBackoff:  time.Hour,
		StableAfter: time.Hour,
		PortTimeout: 50 * time.Millisecond,
	}
}

// rig is a supervisor on temporary folders.
type rig struct {
	*Supervisor
	t     *testing.T
	dir   string
	exits chan Exit
	errs  chan error
}

func newRig(t *testing.T, changes ...func(*Options)) *rig {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir(), exits: make(chan Exit, 100), errs: make(chan error, 100)}
	opts := options(r.dir)
	opts.OnExit = func(e Exit) { r.exits <- e }
	opts.OnError = func(err error) { r.errs <- err }
	for _, change := range changes {
		change(&opts)
	}
	r.Supervisor = New(opts)
	t.Cleanup(func() {
		r.Close()
		if err := New(opts).Stop(context.Background(), "kid"); err != nil {
			t.Error(err)
		}
	})
	return r
}

func (r *rig) start(s Spec) int {
	r.t.Helper()
	if err := r.Start(r.t.Context(), s); err != nil {
		r.t.Fatal(err)
	}
	return r.Status("kid").PID
}

func (r *rig) stop() {
	r.t.Helper()
	if err := r.Stop(r.t.Context(), "kid"); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) logPath() string { return LogPath(r.opts.LogDir, "kid") }

// announced waits for a line "label=PID" in the child's log.
func (r *rig) announced(label string) int { return announced(r.t, r.logPath(), label) }

func announced(t *testing.T, path, label string) int {
	t.Helper()
	var match []string
	eventually(t, label+" in "+path, func() bool {
		match = regexp.MustCompile(`(?m)^` + label + `=(\d+)$`).FindStringSubmatch(read(path))
		return match != nil
	})
	pid := must(strconv.Atoi(match[1]))
	if stat, err := readStat(pid); err == nil {
		t.Cleanup(func() { _ = stat.signal(syscall.SIGKILL) })
	}
	return pid
}

// killedDaemon runs a daemon until it is up, kills it, and returns its output file.
func (r *rig) killedDaemon(role string, args ...string) string {
	out := must(os.Create(filepath.Join(r.dir, "daemon.out")))
	defer out.Close()
	cmd := exec.Command(self(), append([]string{"play", role, r.dir}, args...)...)
	cmd.Stdout, cmd.Stderr = out, out
	must(0, cmd.Start())
	kill(announced(r.t, out.Name(), role))
	_ = cmd.Wait()
	return out.Name()
}

func (r *rig) shim() string {
	path := filepath.Join(r.dir, "test-shim-v2")
	// Linking avoids ETXTBSY from a copy that a parallel fork holds open.
	if os.Link(self(), path) != nil {
		must(0, exec.Command("cp", self(), path).Run())
	}
	return path
}

func (r *rig) awaitReplacement(old int) Status {
	r.t.Helper()
	var status Status
	eventually(r.t, "a new run", func() bool {
		status = r.Status("kid")
		return status.Running && status.PID != old
	})
	return status
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func lives(pid int) bool {
	stat, err := readStat(pid)
	return err == nil && !stat.dead
}

func kill(pid int) {
	if pid <= 1 {
		panic("no process to kill")
	}
	must(0, syscall.Kill(pid, syscall.SIGKILL))
}

func listen() (net.Listener, int) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	return l, l.Addr().(*net.TCPAddr).Port
}

func bootedBySystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}
