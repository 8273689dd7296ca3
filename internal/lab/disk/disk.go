// Package disk is a lab host's disk: ext4 in a sparse file, on a loop device
// that the kernel frees by itself when the last mount of it goes.
package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// size keeps a host far from kubelet's eviction thresholds. Only what is
// written takes room.
const size = "32G"

// ErrElsewhere says that a folder is on some other disk.
var ErrElsewhere = errors.New("not on the host's disk")

// Disk is the path of a disk's file.
type Disk string

// Format creates an empty disk.
func (d Disk) Format(ctx context.Context) error {
	if err := os.WriteFile(string(d), nil, 0o600); err != nil {
		return err
	}
	mkfs := exec.CommandContext(ctx, "/sbin/mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", string(d), size)
	if out, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("format %s: %w: %s", d, err, bytes.TrimSpace(out))
	}
	return nil
}

// Mount returns the disk's file system as a mount that is attached nowhere.
// Unless the caller attaches it, it ends when the file is closed.
func (d Disk) Mount() (*os.File, error) {
	backing, err := d.lock()
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	device, err := attach(backing)
	if err != nil {
		return nil, fmt.Errorf("attach %s to a loop device: %w", d, err)
	}
	defer device.Close()
	mount, err := mountExt4(device.Name())
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", d, err)
	}
	return os.NewFile(uintptr(mount), string(d)), nil
}

// Detached returns nil once no loop device holds the disk.
func (d Disk) Detached() error {
	f, err := d.lock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

// lock opens the disk for one user. A loop device keeps the open file, and with
// it the lock, so no disk is ever mounted twice.
func (d Disk) lock() (*os.File, error) {
	f, err := os.OpenFile(string(d), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("%s is still in use: %w", d, err), f.Close())
	}
	return f, nil
}

func attach(backing *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	// EBUSY means that someone else took the free device first.
	for range 100 {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", n), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		device.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}

func mountExt4(device string) (int, error) {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetString(config, "source", device); err != nil {
		return 0, err
	}
	// A sparse file reads as zeros already.
	if err := unix.FsconfigSetFlag(config, "noinit_itable"); err != nil {
		return 0, err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
}

// Cut stops the file system at once, dropping whatever was not synced. The
// folder dir must be on this disk.
func (d Disk) Cut(dir string) error {
	const (
		shutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
		noLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
	)
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	// The same call on the wrong folder would stop the machine's own disk.
	if !d.holds(f) {
		return fmt.Errorf("%s: %w", dir, ErrElsewhere)
	}
	if err := unix.IoctlSetPointerInt(int(f.Fd()), shutdown, noLogFlush); err != nil {
		return fmt.Errorf("shut %s down: %w", d, err)
	}
	return nil
}

func (d Disk) holds(f *os.File) bool {
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil {
		return false
	}
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Dev), unix.Minor(st.Dev)))
	if err != nil || !strings.HasPrefix(filepath.Base(device), "loop") {
		return false
	}
	loop, err := os.Open("/dev/" + filepath.Base(device))
	if err != nil {
		return false
	}
	defer loop.Close()
	backing, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	return err == nil && unix.Stat(string(d), &st) == nil && backing.Device == st.Dev && backing.Inode == st.Ino
}
