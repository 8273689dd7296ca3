package preflight

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/host"
)

// machine is how the checks read what can change after [host.Inspect].
type machine struct {
	// files is the root file system.
	files         fs.FS
	now           func() time.Time
	module        func(name string) host.ModuleState
	sysctl        func(name string) (string, error)
	program       func(name string) (path string, ok bool)
	nameservers   func(path string) []netip.Addr
	network       func() (host.Network, error)
	routable      func(netip.Addr) bool
	probeNFTables func() error
	freeSpace     func(path string) (disk, error)
	listeners     func(ports []Port) (map[int]string, error)
	processes     func() ([]process, error)
	forwardDrops  func(context.Context) ([]forwardDrop, error)
}

func thisMachine() machine {
	return machine{
		files:         os.DirFS("/"),
		now:           time.Now,
		module:        host.Module,
		sysctl:        host.Sysctl,
		program:       host.Program,
		nameservers:   host.Nameservers,
		network:       host.ReadNetwork,
		routable:      routable,
		probeNFTables: host.ProbeNFTables,
		freeSpace:     freeSpace,
		listeners:     listeners,
		processes:     processes,
		forwardDrops:  forwardDrops,
	}
}

// text returns a file's content, or nothing if it cannot be read.
func (m machine) text(path string) string {
	data, _ := fs.ReadFile(m.files, path)
	return string(data)
}

func routable(addr netip.Addr) bool {
	_, err := netlink.RouteGet(addr.AsSlice())
	return err == nil
}

type disk struct {
	device, free uint64
}

// freeSpace measures the file system that holds path, or that will once it is made.
func freeSpace(path string) (disk, error) {
	var (
		file  unix.Stat_t
		usage unix.Statfs_t
	)
	switch err := errors.Join(unix.Stat(path, &file), unix.Statfs(path, &usage)); {
	case errors.Is(err, fs.ErrNotExist):
		return freeSpace(filepath.Dir(path))
	case err != nil:
		return disk{}, &fs.PathError{Op: "measure", Path: path, Err: err}
	}
	return disk{device: file.Dev, free: usage.Bavail * uint64(usage.Frsize)}, nil
}
