package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// enterRoot makes the host's disk this mount namespace's root. The machine lends
// its system folders through overlays, whose changes go to the disk as well;
// nothing else of it stays in view.
func enterRoot(spec Spec) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := enterDisk(spec); err != nil {
		return err
	}
	_, err := os.Stat(RootDir)
	firstBoot := errors.Is(err, fs.ErrNotExist)
	if err := mountSystem(); err != nil {
		return err
	}
	if err := install(spec); err != nil {
		return err
	}
	if err := pivot(); err != nil {
		return err
	}
	if firstBoot {
		if err := personalize(spec.Name); err != nil {
			return err
		}
	}
	name, err := os.ReadFile("/etc/hostname")
	if err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(strings.TrimSpace(string(name)))); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	return durable.SyncFS("/")
}

// enterDisk makes the disk the working folder. Relative paths keep the
// machine's, which may hold commas, out of the overlays' options.
func enterDisk(spec Spec) error {
	disk, err := spec.Disk.Mount()
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := unix.MoveMount(int(disk.Fd()), "", unix.AT_FDCWD, spec.MountPoint, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount the disk on %s: %w", spec.MountPoint, err)
	}
	return os.Chdir(spec.MountPoint)
}

func mountSystem() error {
	if err := mkdirs(RootDir, "local/bin", "local/sbin"); err != nil {
		return err
	}
	if err := bind(RootDir, RootDir); err != nil {
		return err
	}
	for _, dir := range []string{"/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64"} {
		if err := borrow(dir); err != nil {
			return err
		}
	}
	return bind("local", RootDir+"/usr/local")
}

// borrow gives the host a folder of the machine, or the same link if it is one.
func borrow(dir string) error {
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !info.IsDir() {
		target, err := os.Readlink(dir)
		if err != nil {
			return err
		}
		return durable.Symlink(target, RootDir+dir)
	}
	upper, work := "upper"+dir, "work"+dir
	if err := mkdirs(upper, work); err != nil {
		return err
	}
	return mountNew("overlay", RootDir+dir, 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work)
}

func install(spec Spec) error {
	for _, path := range spec.Programs {
		program, err := os.Open(path)
		if err != nil {
			return err
		}
		err = durable.WriteFrom(filepath.Join(RootDir, "usr/bin", filepath.Base(path)), program, 0o755)
		if err := errors.Join(err, program.Close()); err != nil {
			return err
		}
	}
	for name, path := range spec.Served {
		inside := filepath.Join(RootDir, "srv", name)
		if err := durable.WriteFile(inside, nil, 0o644); err != nil {
			return err
		}
		if err := bindReadOnly(path, inside); err != nil {
			return err
		}
	}
	return nil
}

func pivot() error {
	if err := os.Chdir(RootDir); err != nil {
		return err
	}
	// This stacks the old root on the new one, so it needs no folder to go to.
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot to the host's root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the machine's root: %w", err)
	}
	return os.Chdir("/")
}

// personalize turns a view of the machine into a freshly installed host.
func personalize(name string) error {
	for _, path := range []string{
		"/etc/cni", "/etc/containerd", "/etc/crio", "/etc/kubernetes", "/etc/kubetend", "/etc/environment",
		"/usr/bin/crio", "/usr/bin/kubeadm", "/usr/bin/kubelet", "/usr/libexec/kubernetes",
	} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := mkdirs("/home", "/mnt", "/opt", "/root", "/var/cache", "/var/lib", "/var/log", "/var/tmp"); err != nil {
		return err
	}
	for path, content := range map[string]string{
		"/etc/fstab":       "",
		"/etc/hostname":    name + "\n",
		"/etc/hosts":       "127.0.0.1 localhost\n127.0.1.1 " + name + "\n::1 localhost\n",
		"/etc/machine-id":  strings.ReplaceAll(uuid.NewString(), "-", "") + "\n",
		"/etc/resolv.conf": "nameserver " + Gateway + "\n",
	} {
		if err := durable.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return errors.Join(os.Chmod("/var/tmp", fs.ModeSticky|0o777), os.Symlink("/run", "/var/run"))
}
