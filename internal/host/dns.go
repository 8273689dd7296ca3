package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	resolvConf = "/etc/resolv.conf"
	// originalResolvConf is a copy of the file or link that was replaced. It is
	// empty if there was none.
	originalResolvConf = layout.StateDir + "/host/resolv.conf"
	resolvConfHeader   = "# Written by kubetend from host.dns. The original is " + originalResolvConf + ".\n"
)

// Nameservers lists the servers of a resolv.conf. Like the C library, it takes
// a file that cannot be read for an empty one.
func Nameservers(path string) []netip.Addr {
	data, _ := os.ReadFile(path)
	var servers []netip.Addr
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if server, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

// PodNameServers returns the servers of a resolv.conf that kubelet would pass on to a pod, or "" if a pod could reach none.
func PodNameServers(path string) string {
	const most = 3
	if servers := Nameservers(path); slices.ContainsFunc(servers, ReachableFromPods) {
		return fmt.Sprint(servers[:min(len(servers), most)])
	}
	return ""
}

// ReachableFromPods reports whether a name server's address means the same in a
// pod as on the host.
func ReachableFromPods(server netip.Addr) bool {
	return !server.IsLoopback() && !server.IsUnspecified()
}

// podResolvConf looks behind a local stub resolver, which pods cannot reach.
func podResolvConf() string {
	for _, path := range []string{resolvConf, "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"} {
		if slices.ContainsFunc(Nameservers(path), ReachableFromPods) {
			return path
		}
	}
	return NoResolver
}

// NoResolver is the resolv.conf of pods on a host that has no server which they can
// reach. Its server is a documentation address: CoreDNS does not start without one,
// and stops at a loopback one, which would be itself.
const NoResolver = layout.StateDir + "/host/no-resolver.conf"

// writeNoResolver makes [NoResolver] if pods need it.
func writeNoResolver() error {
	if podResolvConf() != NoResolver {
		return nil
	}
	return durable.WriteFile(NoResolver, []byte("nameserver 192.0.2.53\n"), 0o644)
}

func configureDNS(dns config.DNS) error {
	if len(dns.Servers) == 0 && len(dns.Search) == 0 {
		return restoreDNS()
	}
	if !Exists(originalResolvConf) && !resolvConfIsOurs() {
		if err := saveResolvConf(); err != nil {
			return fmt.Errorf("keep the original %s: %w", resolvConf, err)
		}
	}
	if len(dns.Servers) == 0 {
		dns.Servers = originalNameservers()
	}
	text := []byte(resolvConfHeader)
	for _, server := range dns.Servers {
		text = fmt.Appendf(text, "nameserver %s\n", server)
	}
	if len(dns.Search) > 0 {
		text = fmt.Appendf(text, "search %s\n", singleSpaced(strings.Join(dns.Search, " ")))
	}
	return writeResolvConf(text, 0o644)
}

func originalNameservers() []netip.Addr {
	// A relative link was made for /etc.
	if target, err := os.Readlink(originalResolvConf); err == nil && !filepath.IsAbs(target) {
		return Nameservers(filepath.Join("/etc", target))
	}
	return Nameservers(originalResolvConf)
}

func saveResolvConf() error {
	if target, err := os.Readlink(resolvConf); err == nil {
		return durable.Symlink(target, originalResolvConf)
	}
	data, mode, err := readWithMode(resolvConf)
	if absent(err) {
		return durable.WriteFile(originalResolvConf, nil, 0o644)
	} else if err != nil {
		return err
	}
	return durable.WriteFile(originalResolvConf, data, mode)
}

func restoreDNS() error {
	if !Exists(originalResolvConf) {
		return nil
	}
	// A file that someone has put in the place of ours is newer than the original.
	if resolvConfIsOurs() {
		if err := putBackResolvConf(); err != nil {
			return fmt.Errorf("put back the original %s: %w", resolvConf, err)
		}
	}
	return durable.Remove(originalResolvConf)
}

func putBackResolvConf() error {
	if target, err := os.Readlink(originalResolvConf); err == nil {
		return durable.Symlink(target, resolvConf)
	}
	data, mode, err := readWithMode(originalResolvConf)
	if err != nil {
		return err
	}
	return writeResolvConf(data, mode)
}

func resolvConfIsOurs() bool {
	data, err := os.ReadFile(resolvConf)
	return err == nil && bytes.HasPrefix(data, []byte(resolvConfHeader))
}

func writeResolvConf(data []byte, mode fs.FileMode) error {
	err := durable.WriteFile(resolvConf, data, mode)
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// In a container the file is a mount point.
	if current, err := os.ReadFile(resolvConf); err == nil && bytes.Equal(current, data) {
		return nil
	}
	return overwrite(resolvConf, data)
}

func readWithMode(path string) ([]byte, fs.FileMode, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	data, err := os.ReadFile(path)
	return data, info.Mode(), err
}
