// Package guest is the part of the lab that runs inside its namespaces: each
// host's init, and the switch that holds the network open.
//
// Both tell their creator that they are ready with a byte on standard output,
// and end if it is no longer there to read it. From then on each is known by the
// socket on which it listens. So no process exists that the lab cannot find.
package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/lab/cgroup"
	"github.com/kubetend/kubetend/internal/lab/disk"
)

// Spec tells a host's init what the host is made of. Paths are the machine's.
type Spec struct {
	Name   string
	Disk   disk.Disk
	Socket string
	// MountPoint is an empty folder, used only in the host's mount namespace.
	MountPoint string
	// Programs are copied to /usr/bin at each boot.
	Programs []string
	// Served files appear, read-only, at their keys' paths below /srv.
	Served map[string]string
}

// Gateway is the switch's address. Hosts route and send DNS queries to it, and it
// passes nothing on.
const Gateway = "10.77.0.1"

// RootDir is the folder of a host's disk that becomes its root.
const RootDir = "root"

// Switch does nothing but stay alive in the lab's network namespace.
func Switch(ctx context.Context, socket string) error {
	listener, err := listen(ctx, socket)
	if err != nil {
		return err
	}
	if err := announce(); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		conn.Close()
	}
}

// Confine waits for a byte on standard input, which says that this process is
// now in the host's cgroups. It then enters a cgroup namespace, gives up what
// could harm the machine and executes itself again with args. Both steps hold
// for one thread only, and exec is the way to make that thread the only one.
func Confine(args []string) error {
	if os.Getpid() != 1 {
		return errors.New("only the lab can start a host")
	}
	if _, err := io.ReadFull(os.Stdin, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for the host's cgroups: %w", err)
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("enter a cgroup namespace: %w", err)
	}
	// Without CAP_SYS_RESOURCE a host behaves alike on machines that have it and
	// on those that do not.
	for _, capability := range []uintptr{unix.CAP_SYS_MODULE, unix.CAP_SYS_TIME, unix.CAP_SYS_RAWIO, unix.CAP_SYS_RESOURCE} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	return unix.Exec("/proc/self/exe", args, environment())
}

// Init boots a host and serves it until it is killed.
func Init(ctx context.Context, spec Spec) error {
	if os.Getpid() != 1 {
		return errors.New("only the lab can start a host")
	}
	unix.Umask(0o022)
	children := adoptChildren()
	listener, err := listen(ctx, spec.Socket)
	if err != nil {
		return err
	}
	hierarchies, err := cgroup.Hierarchies()
	if err != nil {
		return err
	}
	if err := enterRoot(spec); err != nil {
		return err
	}
	if err := mountKernel(hierarchies); err != nil {
		return err
	}
	if err := announce(); err != nil {
		return err
	}
	go keepDaemon(children)
	return serve(listener, children)
}

// environment is all that a host's processes get.
func environment() []string {
	return []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=/root",
		"LANG=C.UTF-8",
		"KUBECONFIG=/etc/kubernetes/admin.conf",
	}
}

func listen(ctx context.Context, socket string) (net.Listener, error) {
	if err := os.RemoveAll(socket); err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", socket)
}

func announce() error {
	_, err := os.Stdout.Write([]byte{'\n'})
	return err
}
