package guest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// mountNew mounts a file system that has no device, creating its folder.
func mountNew(kind, target string, flags uintptr, options string) error {
	if err := mkdirs(target); err != nil {
		return err
	}
	return mount(kind, target, kind, flags, options)
}

func bind(source, target string) error {
	return mount(source, target, "", unix.MS_BIND, "")
}

func bindReadOnly(source, target string) error {
	if err := bind(source, target); err != nil {
		return err
	}
	return remount(target, unix.MS_RDONLY)
}

// remount sets the flags of one mount, not of its file system.
func remount(target string, flags uintptr) error {
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
}

func mkdirs(dirs ...string) error {
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}
