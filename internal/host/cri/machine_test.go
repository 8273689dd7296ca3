package cri

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

const pauseImage = "registry.test/pause:3.10"

// machine is an empty host on which a test runs the real containerd.
type machine struct {
	*Client
	tb       testing.TB
	ctx      context.Context // in containerd's CRI namespace
	native   *client.Client
	settings Settings
	daemon   *exec.Cmd
	log      string
	disk     string
}

func newMachine(tb testing.TB) *machine {
	tb.Helper()
	if os.Getenv(stageVariable) != "test" {
		testenv.Skipf(tb, "needs root, with the right to make namespaces")
	}
	r := Runtime{Kind: config.Containerd, Endpoint: containerdEndpoint, Managed: true, OwnsData: true}
	if r.NeedsPrograms() {
		testenv.Skipf(tb, "needs containerd and runc")
	}
	for _, dir := range []string{"/run", "/var/lib", "/opt"} {
		mountFS(tb, "tmpfs", dir, "")
	}
	must(tb, errors.Join(os.Mkdir("/run/etc", 0o755), os.Mkdir("/run/etc-work", 0o755)))
	mountFS(tb, "overlay", "/etc", "lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work")

	m := &machine{
		tb:       tb,
		ctx:      namespaces.WithNamespace(tb.Context(), "k8s.io"),
		settings: Settings{Facts: host.Facts{CgroupDriver: "cgroupfs"}, SandboxImage: pauseImage},
		log:      "/run/containerd.log",
	}
	var err error
	m.Client, err = Dial(r)
	must(tb, err)
	m.native, err = client.NewWithConn(m.conn)
	must(tb, err)
	tb.Cleanup(func() {
		if m.daemon != nil {
			must(tb, m.RemovePods(context.Background())) // for their cgroups
		}
		m.kill()
		if log, err := os.ReadFile(m.log); err == nil && tb.Failed() {
			tb.Logf("containerd's log ends:\n%s", log[max(0, len(log)-4000):])
		}
		must(tb, errors.Join(endShims(context.Background(), r.socket()), m.Close()))
	})
	return m
}

func mountFS(tb testing.TB, kind, dir, options string) {
	tb.Helper()
	must(tb, unix.Mount(kind, dir, kind, 0, options))
	tb.Cleanup(func() { must(tb, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// start does what the daemon does to start its runtime.
func (m *machine) start() {
	m.tb.Helper()
	setup, err := m.target.Setup(m.ctx, m.settings)
	must(m.tb, err)
	must(m.tb, errors.Join(setup.Install(), m.target.Scrub()))
	m.run(setup.Spec.Path, setup.Spec.Args, setup.Spec.Env)
	must(m.tb, await(m.ctx, time.Minute, m.Healthy))
}

// startAsHost runs containerd as a host's own service would, without waiting for it.
func (m *machine) startAsHost(toml string) {
	m.tb.Helper()
	write(m.tb, "/etc/containerd/config.toml", "version = 2\n"+toml)
	m.target.Managed = false
	m.run("containerd", nil, nil)
}

func (m *machine) run(program string, args, env []string) {
	m.tb.Helper()
	log, err := os.OpenFile(m.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(m.tb, err)
	m.daemon = exec.Command(program, args...)
	m.daemon.Env, m.daemon.Stdout, m.daemon.Stderr = env, log, log
	must(m.tb, errors.Join(m.daemon.Start(), log.Close()))
}

func (m *machine) kill() {
	if m.daemon == nil {
		return
	}
	must(m.tb, m.daemon.Process.Kill())
	_, err := m.daemon.Process.Wait()
	must(m.tb, err)
	m.daemon = nil
}

// addDisk gives containerd's data a file system that can lose power.
func (m *machine) addDisk() {
	m.tb.Helper()
	if notInstalled("mkfs.ext4") || !host.Exists("/dev/loop-control") {
		testenv.Skipf(m.tb, "needs mkfs.ext4 and loop devices")
	}
	m.disk = "/run/disk"
	m.exec("mkfs.ext4", "-q", m.disk, "64M")
	must(m.tb, os.Mkdir(containerdRoot, 0o711))
	m.exec("mount", "-o", "loop", m.disk, containerdRoot)
}

// cutPower drops whatever has not reached the disk. Any goroutine may call it.
func (m *machine) cutPower() error {
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	root, err := os.Open(containerdRoot)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush), root.Close())
}

func (m *machine) reboot() {
	m.tb.Helper()
	m.kill()
	must(m.tb, host.Unmount(containerdRoot))
	must(m.tb, unix.Unmount(containerdRoot, 0))
	m.exec("mount", "-o", "loop", m.disk, containerdRoot)
	m.start()
}

func (m *machine) exec(program string, args ...string) {
	m.tb.Helper()
	_, err := output(m.ctx, time.Minute, program, args...)
	must(m.tb, err)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("%v\n%s", err, problem.From(err, "", "")[0].Evidence)
	}
}

func wantProblem(tb testing.TB, err error, code problem.Code) problem.Problem {
	tb.Helper()
	p, ok := errors.AsType[*problem.Problem](err)
	if !ok || p.Code != code {
		tb.Fatalf("got %#v, want a problem with the code %s", err, code)
	}
	return *p
}

func write(tb testing.TB, path, text string) {
	tb.Helper()
	must(tb, os.MkdirAll(filepath.Dir(path), 0o755))
	must(tb, os.WriteFile(path, []byte(text), 0o755))
}

func read(tb testing.TB, path string) string {
	tb.Helper()
	data, err := os.ReadFile(path)
	must(tb, err)
	return string(data)
}
