package support

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/host"
)

func hostParts() []part {
	parts := []part{
		document("host/facts.json", func(context.Context) (host.Facts, error) { return host.Inspect() }),
		document("host/network.json", func(context.Context) (host.Network, error) { return host.ReadNetwork() }),
		document("host/disks.json", disks),
		text("host/kernel.log", kernelLog),
		text("host/os-release", func() (string, error) { return logfile.Since("/etc/os-release", 0) }),
		text("host/resolv.conf", func() (string, error) { return logfile.Since("/etc/resolv.conf", 0) }),
	}
	for _, name := range []string{"uptime", "loadavg", "meminfo", "swaps"} {
		parts = append(parts, text("host/"+name, func() (string, error) {
			data, err := os.ReadFile("/proc/" + name)
			return string(data), err
		}))
	}
	return parts
}

// disk is a mounted file system. Its source and options are left out, as they may hold a password.
type disk struct {
	Path       string `json:"path"`
	Type       string `json:"type"`
	ReadOnly   bool   `json:"readOnly,omitempty"`
	Bytes      uint64 `json:"bytes"`
	FreeBytes  uint64 `json:"freeBytes"`
	Inodes     uint64 `json:"inodes"`
	FreeInodes uint64 `json:"freeInodes"`
}

// disks measures the root and the block devices, but not the volumes of pods.
func disks(context.Context) ([]disk, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint != "/" && (!strings.HasPrefix(m.Source, "/dev/") && m.FSType != "zfs" || strings.Contains(m.Mountpoint, "/kubelet/")), false
	})
	if err != nil {
		return nil, err
	}
	var list []disk
	for _, m := range mounts {
		var usage unix.Statfs_t
		if failure := unix.Statfs(m.Mountpoint, &usage); failure != nil {
			err = partialError{errors.Join(err, fmt.Errorf("measure %s: %w", m.Mountpoint, failure))}
			continue
		}
		list = append(list, disk{
			Path: m.Mountpoint, Type: m.FSType, ReadOnly: slices.Contains(strings.Split(m.Options+","+m.VFSOptions, ","), "ro"),
			Bytes: usage.Blocks * uint64(usage.Frsize), FreeBytes: usage.Bavail * uint64(usage.Frsize), Inodes: usage.Files, FreeInodes: usage.Ffree,
		})
	}
	return list, err
}

// kernelLog tells of processes killed for memory, and of failing disks.
func kernelLog() (string, error) {
	buffer := make([]byte, 1<<20)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, buffer)
	if err != nil {
		return "", fmt.Errorf("read the kernel's log: %w", err)
	}
	return string(buffer[:n]), nil
}
