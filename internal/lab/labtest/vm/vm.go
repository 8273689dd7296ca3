// Package vm runs one Debian machine under QEMU, for what namespaces cannot give
// a host: systemd, cgroup v2, and a kernel, clock and swap of its own.
package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/lab"
)

// Address is the machine's, on a network that leads nowhere.
const Address = "10.77.0.11"

// Machine is a virtual machine, which is on or off. Only Run may be called side by side.
type Machine struct {
	// Skew is how far ahead of the true time its clock is, from the next boot on.
	Skew time.Duration

	cache lab.Cache
	dir   string
	// on is nil while the machine is off.
	on *boot
}

// boot is the machine from power on to power off.
type boot struct {
	qemu  *os.Process
	ended chan struct{}
	shell *shell
}

// New returns the machine of the lab's tests, without making it.
func New(cache lab.Cache) *Machine { return &Machine{cache: cache, dir: cache.Path("vm")} }

func (m *Machine) image(name string) string { return filepath.Join(m.cache.VMImage(), name) }
func (m *Machine) disk() string             { return filepath.Join(m.dir, "root.img") }
func (m *Machine) console() string          { return filepath.Join(m.dir, "console.log") }

// Up boots the machine from a fresh disk.
func (m *Machine) Up(ctx context.Context) error {
	if _, err := os.Stat(m.cache.VMBundles()); err != nil {
		return fmt.Errorf("the virtual machine is not prepared, run 'make e2e-vm': %w", err)
	}
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "cp", "--sparse=always", m.image("root.img"), m.disk()).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the virtual machine's disk: %w: %s", err, out)
	}
	return m.Boot(ctx)
}

// Down removes the machine and its disk.
func (m *Machine) Down(ctx context.Context) error {
	return errors.Join(m.PowerCut(ctx), os.RemoveAll(m.dir))
}

// Boot starts the machine, and returns when it can run commands.
func (m *Machine) Boot(ctx context.Context) error {
	if m.on != nil {
		return errors.New("the virtual machine is already on")
	}
	door, err := freeAddress(ctx)
	if err != nil {
		return err
	}
	console, err := os.OpenFile(m.console(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "qemu-system-x86_64", m.arguments(door)...)
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	on := &boot{qemu: cmd.Process, ended: make(chan struct{})}
	m.on = on

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		cancel(errors.Join(errors.New("QEMU has ended"), cmd.Wait()))
		close(on.ended)
	}()
	on.shell, err = connect(ctx, door, m.image("key"))
	return err
}

func (m *Machine) arguments(door string) []string {
	// A comma ends an option's value, unless it is doubled.
	drive := func(path string) string { return "if=virtio,format=raw,file=" + strings.ReplaceAll(path, ",", ",,") }
	return []string{
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		// Emulation is slow, but needs nothing of the machine and behaves alike everywhere.
		"-accel", "tcg,thread=multi", "-cpu", "max,la57=off", "-smp", "2", "-m", "4G", "-device", "virtio-rng",
		"-kernel", m.image("kernel"), "-initrd", m.image("initrd"),
		// Without the TSC, each look at the clock is a call to an emulated device. With
		// random addresses, QEMU translates a program anew each time that it runs.
		"-append", "root=LABEL=root rw console=ttyS0 panic=-1 mitigations=off tsc=reliable norandmaps",
		// What the guest has written outlasts QEMU in the machine's page cache, so flushes can be skipped.
		"-drive", drive(m.disk()) + ",cache=unsafe",
		"-drive", drive(m.cache.VMBundles()) + ",readonly=on",
		"-nic", "user,model=virtio,restrict=on,net=10.77.0.0/24,host=10.77.0.1,hostfwd=tcp:" + door + "-" + Address + ":22",
		"-rtc", "base=" + time.Now().Add(m.Skew).UTC().Format("2006-01-02T15:04:05"),
	}
}

func freeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// PowerCut stops the machine at once. What its kernel had not written is lost.
func (m *Machine) PowerCut(ctx context.Context) error {
	if m.on == nil {
		return nil
	}
	if err := m.on.qemu.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return m.AwaitOff(ctx)
}

// AwaitOff waits for a machine that is shutting down.
func (m *Machine) AwaitOff(ctx context.Context) error {
	if m.on == nil {
		return nil
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("wait for the virtual machine to go off: %w", ctx.Err())
	case <-m.on.ended:
	}
	if m.on.shell != nil {
		m.on.shell.client.Close()
	}
	m.on = nil
	return nil
}
