package preflight

import (
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/distro"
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
	freeSpace     func(path string) (host.Disk, error)
	listeners     func(ports []distro.Port) (map[int]string, error)
	processes     func() ([]process, error)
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
		routable:      host.Routable,
		probeNFTables: host.ProbeNFTables,
		freeSpace:     host.DiskOf,
		listeners:     listeners,
		processes:     sync.OnceValues(processes), // Several checks ask.
	}
}

// text returns a file's content, or nothing if it cannot be read.
func (m machine) text(path string) string {
	data, _ := fs.ReadFile(m.files, path)
	return string(data)
}

// texts is text for all files that match a pattern.
func (m machine) texts(pattern string) string {
	paths, _ := fs.Glob(m.files, pattern) // The patterns are valid.
	var all strings.Builder
	for _, path := range paths {
		all.WriteString(m.text(path) + "\n")
	}
	return all.String()
}
