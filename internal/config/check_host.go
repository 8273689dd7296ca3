package config

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	moduleName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]*$`)
	// As for sysctl(8), a slash stands for a dot within one part, as in a VLAN's name.
	sysctlName = regexp.MustCompile(`^[a-z0-9_]+(\.[A-Za-z0-9_@-]+(/[A-Za-z0-9_@-]+)*)+$`)
)

func (d *draft) checkHost(h Host) {
	const maxHostname = 64 // the kernel's limit
	if h.Hostname != "" && (!isDomain(strings.ToLower(h.Hostname)) || len(h.Hostname) > maxHostname) {
		d.fault(keys("host.hostname"), quote(h.Hostname)+" is not a valid host name", "use up to 64 letters, digits, - and ., with a letter or digit at each end")
	}
	d.checkInterface(h.Interface)
	for i, server := range h.DNS.Servers {
		if server.IsUnspecified() || server.IsMulticast() || server.Zone() != "" && !interfaceName.MatchString(server.Zone()) {
			d.fault(keys("host.dns.servers").index(i), quote(server.String())+" cannot be a name server", "use the address of one host")
		}
	}
	for i, domain := range h.DNS.Search {
		if !isDomain(strings.ToLower(strings.TrimSuffix(domain, "."))) {
			d.fault(keys("host.dns.search").index(i), quote(domain)+" is not a DNS domain", "give one domain, such as example.com, in each item")
		}
	}
	d.checkWaitFor(h.WaitFor)
	for i, name := range h.Modules {
		if !moduleName.MatchString(name) {
			d.fault(keys("host.modules").index(i), quote(name)+" is not a module's name", "write it as lsmod shows it, without a path or options")
		}
	}
	for name, value := range h.Sysctls {
		switch p := keys("host.sysctls").key(name); {
		case !sysctlName.MatchString(name):
			d.fault(p, "not a sysctl's name", "write it with dots, such as vm.max_map_count")
		case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
			d.fault(p, "the value holds a line break or a control character", "write it on one line")
		}
	}
}

func (d *draft) checkInterface(link Interface) {
	p := keys("host.interface")
	if link == (Interface{}) {
		return
	}
	if !interfaceName.MatchString(link.Name) {
		d.fault(p.key("name"), quote(link.Name)+" is not an interface's name", `write it as "ip link" shows it, such as eth0`)
	}
	if link.Address.IsValid() && !link.Address.Addr().IsGlobalUnicast() {
		d.fault(p.key("address"), link.Address.String()+" is a reserved address", "write the host's own address, such as 192.0.2.10/24")
	}
	switch gateway := link.Gateway; {
	case !gateway.IsValid():
	case gateway.Zone() != "" || !gateway.IsGlobalUnicast() && !gateway.IsLinkLocalUnicast() || gateway == link.Address.Addr():
		d.fault(p.key("gateway"), quote(gateway.String())+" cannot be a gateway", "write the router's address, without a zone")
	case link.Address.IsValid() && gateway.Is4() != link.Address.Addr().Is4():
		d.fault(p.key("gateway"), "is not of the same IP family as the address", "write the router's address in the network "+link.Address.Masked().String())
	}
}

func (d *draft) checkWaitFor(w WaitFor) {
	for i, mount := range w.Mounts {
		d.checkPath(keys("host.waitFor.mounts").index(i), mount)
	}
	for i, file := range w.Paths {
		d.checkPath(keys("host.waitFor.paths").index(i), file)
	}
}
