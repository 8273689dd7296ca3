package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/lab/cgroup"
	"github.com/kubetend/kubetend/internal/lab/disk"
	"github.com/kubetend/kubetend/internal/lab/guest"
)

// Host is one host of a lab.
type Host struct {
	Name   string
	lab    *Lab
	number byte
}

// record is what the lab remembers of a host across its boots.
type record struct {
	Address     netip.Addr
	Partitioned bool
	// Cgroups depend on who booted the host, so whoever stops it cannot derive them.
	Cgroups cgroup.Group
}

func (l *Lab) host(n int) *Host {
	return &Host{Name: fmt.Sprintf("n%d", n), lab: l, number: byte(n)}
}

func (h *Host) path(name string) string { return filepath.Join(h.lab.dir, h.Name, name) }
func (h *Host) recordFile() string      { return h.path("host.json") }
func (h *Host) disk() disk.Disk         { return disk.Disk(h.path("disk")) }
func (h *Host) socket() socket          { return socket(h.path("init.sock")) }

func (h *Host) load() (record, error) {
	var r record
	data, err := os.ReadFile(h.recordFile())
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("read %s: %w", h.recordFile(), err)
	}
	return r, nil
}

func (h *Host) save(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.WriteFile(h.recordFile(), data, 0o600)
}

func (h *Host) create(ctx context.Context) error {
	if err := os.MkdirAll(h.path("mnt"), 0o700); err != nil {
		return err
	}
	if err := h.save(record{Address: firstAddress(h.number)}); err != nil {
		return err
	}
	if err := h.disk().Format(ctx); err != nil {
		return err
	}
	return h.boot(ctx)
}

// Boot starts a host that is off. It returns when the host can run commands.
func (h *Host) Boot(ctx context.Context) error {
	return h.lab.locked(ctx, func() error {
		if _, err := h.socket().pid(ctx); !errors.Is(err, errOff) {
			return err
		}
		// A host that died by itself has left its cgroups.
		if err := h.powerCut(ctx); err != nil {
			return err
		}
		if err := h.boot(ctx); err != nil {
			return errors.Join(err, h.powerCut(context.WithoutCancel(ctx)))
		}
		return nil
	})
}

func (h *Host) boot(ctx context.Context) error {
	r, err := h.load()
	if err != nil {
		return err
	}
	r.Cgroups, err = cgroup.Plan(fmt.Sprintf("kubetend-lab-%08x-%s", crc32.ChecksumIEEE([]byte(h.lab.dir)), h.Name))
	if err != nil {
		return err
	}
	if err := h.save(r); err != nil {
		return err
	}
	spec, err := json.Marshal(guest.Spec{
		Name:       h.Name,
		Disk:       h.disk(),
		Socket:     string(h.socket()),
		MountPoint: h.path("mnt"),
		Programs:   h.lab.programs(),
		Served:     h.lab.served(),
	})
	if err != nil {
		return err
	}
	err = spawn(ctx, process{
		args:       []string{h.lab.self(), "confine", "init", string(spec)},
		namespaces: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		log:        h.path("init.log"),
		setUp: func(pid int) error {
			if err := r.Cgroups.Enter(pid); err != nil {
				return err
			}
			return h.plugIn(ctx, pid, r)
		},
	})
	if err != nil {
		return fmt.Errorf("boot %s: %w", h.Name, err)
	}
	return nil
}

// PowerCut stops a host at once. What it had not synced is lost.
func (h *Host) PowerCut(ctx context.Context) error {
	return h.lab.locked(ctx, func() error { return h.powerCut(ctx) })
}

func (h *Host) powerCut(ctx context.Context) error {
	r, err := h.load()
	if err != nil {
		return err
	}
	// The link goes first, or peers would hear of disk errors and closed sockets.
	// The host is killed even if a step before fails.
	err = errors.Join(h.unplug(ctx), h.cutDisk(ctx), h.socket().kill(ctx))
	if err == nil {
		err = retry(ctx, func() error { return errors.Join(r.Cgroups.Remove(), h.disk().Detached()) })
	}
	if err != nil {
		return fmt.Errorf("cut the power of %s: %w", h.Name, err)
	}
	return nil
}

func (h *Host) cutDisk(ctx context.Context) error {
	pid, err := h.socket().pid(ctx)
	if err != nil {
		return ignoreOff(err)
	}
	// An init that is still booting, or is dying of itself, has no root on the disk.
	if err := h.disk().Cut(rootOf(pid)); !errors.Is(err, disk.ErrElsewhere) {
		return ignoreMissing(err)
	}
	return nil
}

// Root returns a path to a running host's files. One that is open keeps the host's
// disk busy, and a power cut from ending.
func (h *Host) Root(ctx context.Context) (string, error) {
	pid, err := h.socket().pid(ctx)
	if err != nil {
		return "", fmt.Errorf("reach %s: %w", h.Name, err)
	}
	return rootOf(pid), nil
}

func rootOf(pid int) string { return fmt.Sprintf("/proc/%d/root", pid) }

// Exec runs a command on the host and returns its exit status. Ending the
// context kills the command.
func (h *Host) Exec(ctx context.Context, command guest.Command) (int, error) {
	conn, err := h.socket().dial(ctx)
	if errors.Is(err, errOff) {
		return 0, fmt.Errorf("%s is off: 'lab boot %[1]s' starts it", h.Name)
	}
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	status, err := command.Run(conn)
	if err != nil {
		return 0, fmt.Errorf("lost the connection to %s: %w", h.Name, err)
	}
	return status, nil
}
