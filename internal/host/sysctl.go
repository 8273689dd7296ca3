package host

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/config"
)

const (
	ipv4Forwarding = "net.ipv4.ip_forward"
	ipv6Forwarding = "net.ipv6.conf.all.forwarding"
)

// ForwardingSysctl names the sysctl that lets the host route for cidr's family.
func ForwardingSysctl(cidr netip.Prefix) string {
	if cidr.Addr().Is4() {
		return ipv4Forwarding
	}
	return ipv6Forwarding
}

// BridgeSysctl names the sysctl that sends bridged packets of cidr's family
// through the packet filter, and so lets Services work between pods.
func BridgeSysctl(cidr netip.Prefix) string {
	if cidr.Addr().Is4() {
		return "net.bridge.bridge-nf-call-iptables"
	}
	return "net.bridge.bridge-nf-call-ip6tables"
}

// Sysctl reads a sysctl. The fields of its value are separated by one space.
func Sysctl(name string) (string, error) {
	path, err := sysctlPath(name)
	if err != nil {
		return "", err
	}
	value, err := os.ReadFile(path)
	return singleSpaced(string(value)), err
}

// setSysctls sets what the node needs and then what the user asked for, whose values win.
func setSysctls(podCIDRs []netip.Prefix, configured map[string]string) []error {
	var errs []error
	// A link whose accept_ra is 1 loses its default route when forwarding is turned on.
	if forwarding, _ := Sysctl(ipv6Forwarding); forwarding == "0" && slices.ContainsFunc(podCIDRs, func(cidr netip.Prefix) bool { return cidr.Addr().Is6() }) {
		for _, name := range acceptRASysctls("1") {
			if _, overridden := configured[name]; !overridden {
				errs = append(errs, setSysctl(name, "2"))
			}
		}
	}
	// A node works with the stock limits until it has many pods, and one that is nearly used up is reported.
	for name, floor := range lowLimits(configured) {
		_ = setSysctl(name, floor)
	}
	for _, values := range []map[string]string{networkSysctls(podCIDRs, configured), configured} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			errs = append(errs, setSysctl(name, values[name]))
		}
	}
	return errs
}

// networkSysctls returns what the pod networks need, except for what the config sets.
func networkSysctls(podCIDRs []netip.Prefix, configured map[string]string) map[string]string {
	values := map[string]string{}
	for _, cidr := range podCIDRs {
		values[ForwardingSysctl(cidr)] = "1"
		if _, err := Sysctl(BridgeSysctl(cidr)); !absent(err) { // preflight reports a missing module
			values[BridgeSysctl(cidr)] = "1"
		}
	}
	maps.DeleteFunc(values, func(name, _ string) bool { _, overridden := configured[name]; return overridden })
	return values
}

// ChangedSysctls names the sysctls that [Prepare] has set for the pod network, and that have other values now.
func ChangedSysctls(cfg config.Config) (names []string) {
	for name, want := range networkSysctls(cfg.Network.PodCIDRs, cfg.Host.Sysctls) {
		if have, err := Sysctl(name); err == nil && have != want {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// acceptRASysctls names the accept_ra of each link on which it has this value.
// Links to containers are left out: a pod must not become the host's router.
func acceptRASysctls(want string) []string {
	links, _ := os.ReadDir("/proc/sys/net/ipv6/conf") // without it, forwarding fails and is reported
	var names []string
	for _, entry := range links {
		link := entry.Name()
		if link == "all" || link == "default" || link == "lo" || PodLink(link) || guestLink(link) {
			continue
		}
		name := "net.ipv6.conf." + swapSeparators(link) + ".accept_ra"
		if value, _ := Sysctl(name); value == want {
			names = append(names, name)
		}
	}
	return names
}

func setSysctl(name, value string) error {
	if current, err := Sysctl(name); err == nil && current == singleSpaced(value) {
		return nil
	}
	path, err := sysctlPath(name)
	if err != nil {
		return err
	}
	if err := overwrite(path, []byte(value+"\n")); err != nil {
		return fmt.Errorf("set the sysctl %s to %q: %w", name, value, err)
	}
	return nil
}

// sysctlPath follows sysctl.d(5): in a dotted name, a slash stands for a dot
// that is part of a link's name.
func sysctlPath(name string) (string, error) {
	path := swapSeparators(name)
	if !filepath.IsLocal(path) || filepath.Clean(path) != path {
		return "", fmt.Errorf("%q is not the name of a sysctl", name)
	}
	return "/proc/sys/" + path, nil
}

func swapSeparators(s string) string { return strings.NewReplacer(".", "/", "/", ".").Replace(s) }

func singleSpaced(s string) string { return strings.Join(strings.Fields(s), " ") }

// overwrite is for existing files that cannot be replaced by a rename.
func overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}
