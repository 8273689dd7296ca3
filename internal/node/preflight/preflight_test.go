package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// fixture is a small, healthy host whose node is running.
type fixture struct {
	node
	fs      fstest.MapFS
	net     host.Network
	modules map[string]host.ModuleState
	sysctls map[string]string
	running []process
}

func healthy() *fixture {
	f := &fixture{
		fs:      fstest.MapFS{"proc/swaps": {Data: []byte("Filename Type Size\n")}, "lib64/ld-linux-x86-64.so.2": {}, "lib/ld-linux-aarch64.so.1": {}},
		modules: map[string]host.ModuleState{host.Overlay: host.ModuleActive, host.BridgeNetfilter: host.ModuleActive},
		sysctls: map[string]string{"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"},
		running: []process{{pid: 9, name: "kubelet", ours: true}},
	}
	f.address("eth0", "192.0.2.10/24")
	f.address("cni0", "10.244.0.1/24")
	f.route("0.0.0.0/0", "eth0", "192.0.2.1")
	f.Input = Input{
		Config: config.Config{Node: config.Node{Role: config.ControlPlane, Version: "v1.34.3", Network: config.Network{
			PodCIDRs:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
			ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")},
			CNI:          config.CNIBridge,
		}}},
		Facts: host.Facts{
			Hostname: "N1", Kernel: "6.1.0-28-amd64", Root: true, CPUs: 2, Memory: 2 << 30, ResolvConf: "/etc/resolv.conf",
			Controllers: []string{"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"},
		},
		Address:  netip.MustParseAddr("192.0.2.10"),
		Ports:    []distro.Port{{Number: 6443, Component: "the API server"}},
		Folders:  []string{"/var/lib/etcd"},
		Prepared: true,
	}
	f.machine = machine{
		files:  f.fs,
		now:    returns(time.Date(earliestYear, 6, 1, 0, 0, 0, 0, time.UTC)),
		module: func(name string) host.ModuleState { return f.modules[name] },
		sysctl: func(name string) (string, error) {
			if value, ok := f.sysctls[name]; ok {
				return value, nil
			}
			return "", fs.ErrNotExist
		},
		program:       func(name string) (string, bool) { return name, true },
		nameservers:   servers("192.0.2.1"),
		network:       func() (host.Network, error) { return f.net, nil },
		routable:      func(netip.Addr) bool { return true },
		probeNFTables: returns[error](nil),
		freeSpace:     free(2 << 30),
		listeners:     func([]distro.Port) (map[int]string, error) { return map[int]string{22: "sshd"}, nil },
		processes:     func() ([]process, error) { return f.running, nil },
	}
	return f
}

func (f *fixture) address(link, prefix string) {
	p := netip.MustParsePrefix(prefix)
	f.net.Addresses = append(f.net.Addresses, host.LinkAddress{Link: link, Prefix: p})
	f.route(p.Masked().String(), link, "")
}

func (f *fixture) route(to, link, gateway string) {
	via, _ := netip.ParseAddr(gateway)
	f.net.Routes = append(f.net.Routes, host.Route{To: netip.MustParsePrefix(to), Link: link, Gateway: via})
}

func (f *fixture) file(path, content string) { f.fs[path] = &fstest.MapFile{Data: []byte(content)} }

func (f *fixture) shrink() { f.Facts.CPUs, f.Facts.Memory, f.freeSpace = 1, 1<<30, free(100<<20) }

func (f *fixture) unprepare() {
	f.modules = map[string]host.ModuleState{host.Overlay: host.ModuleLoadable, host.BridgeNetfilter: host.ModuleLoadable}
	f.sysctls = map[string]string{"net.ipv4.ip_forward": "0"}
}

func (f *fixture) addMultipathd() {
	f.Config.Addons, f.Facts.Memory = []config.Addon{{Name: "longhorn"}}, 8<<30
	f.modules["iscsi_tcp"], f.modules["dm_crypt"] = host.ModuleActive, host.ModuleActive
	f.running = append(f.running, process{pid: 10, name: "multipathd"})
}

func returns[T any](value T) func() T { return func() T { return value } }

func free(bytes uint64) func(string) (host.Disk, error) {
	return func(string) (host.Disk, error) { return host.Disk{Free: bytes}, nil }
}

func servers(addr string) func(string) []netip.Addr {
	return func(string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(addr)} }
}

func summary(findings problem.List) string {
	var parts []string
	for _, f := range findings {
		parts = append(parts, fmt.Sprintf("%s:%s", f.Code, f.Severity))
	}
	return strings.Join(parts, " ")
}

func TestChecks(t *testing.T) {
	const kubeletLink = "etc/systemd/system/multi-user.target.wants/kubelet.service"
	for _, c := range []struct {
		name           string
		change         func(*fixture)
		want, mentions string
	}{
		{"healthy", func(*fixture) {}, "", ""},
		{"not root", func(f *fixture) { f.Facts.Root = false }, "root:error", "sudo"},
		{"ancient kernel", func(f *fixture) { f.Facts.Kernel = "3.10.0-1160.el7" }, "kernel:error", "3.10.0"},
		{"old kernel", func(f *fixture) { f.Facts.Kernel = "4.19.0" }, "kernel:warning", "5.4"},
		{"cgroup v1", func(f *fixture) { f.Facts.Controllers = []string{"cpu", "cpuset", "memory", "pids"} }, "cgroups:error", "cpuacct, devices, freezer"},
		{"cgroup v2", func(f *fixture) { f.Facts.CgroupV2, f.Facts.Controllers = true, []string{"cpu", "cpuset", "pids"} }, "cgroups:error", "Add cgroup_enable=memory to the end of the kernel's command line, and reboot. On a Raspberry Pi"},
		{"musl", func(f *fixture) { clear(f.fs) }, "libc:error", "gcompat"},
		{"musl with k3s", func(f *fixture) { clear(f.fs); f.Config.Distribution = config.K3s }, "", ""},
		{"multipathd", (*fixture).addMultipathd, "addons:warning", "VIRTUAL-DISK"},
		{"multipathd with a blacklist", func(f *fixture) { f.addMultipathd(); f.file("etc/multipath/conf.d/a.conf", "blacklist {}") }, "", ""},
		{"small", (*fixture).shrink, "cpu:error memory:error disk:error", "100 MiB"},
		{"small worker", func(f *fixture) { f.shrink(); f.Config.Role = config.Worker }, "disk:error", ""},
		{"small with data", func(f *fixture) { f.shrink(); f.Founded = true }, "cpu:warning memory:warning disk:warning", ""},
		{"waived", func(f *fixture) { f.shrink(); f.Config.Preflight.Waive = []string{"memory"} }, "cpu:error memory:warning disk:error", "(waived"},
		{"swap", func(f *fixture) { f.file("proc/swaps", "Filename\n/swapfile file\n") }, "swap:warning", "/swapfile"},
		{"not yet prepared", func(f *fixture) { f.unprepare(); f.Prepared = false }, "", ""},
		{"preparation failed", (*fixture).unprepare, "overlayfs:error forwarding:error bridge-netfilter:error", "modprobe br_netfilter"},
		{"no modules", func(f *fixture) { f.modules, f.Prepared = nil, false }, "overlayfs:error bridge-netfilter:error", "/lib/modules/6.1.0"},
		{"bridge bypasses the filter", func(f *fixture) { f.sysctls["net.bridge.bridge-nf-call-iptables"] = "0" }, "bridge-netfilter:error", "iptables=1"},
		{"no IPv6", func(f *fixture) {
			f.Config.Network.PodCIDRs[0], f.Prepared = netip.MustParsePrefix("fd44::/56"), false
		}, "forwarding:error", "ipv6.disable"},
		{"no nf_tables", func(f *fixture) { f.probeNFTables = returns(errors.New("unsupported")) }, "packet-filter:error", "unsupported"},
		{"own CNI on an old filter", func(f *fixture) {
			f.Config.Network.CNI, f.probeNFTables = config.CNINone, returns(errors.New("unsupported"))
			f.modules["ip_tables"], f.modules[host.BridgeNetfilter] = host.ModuleLoadable, host.ModuleAbsent
		}, "", ""},
		{"no programs", func(f *fixture) { f.program = func(string) (string, bool) { return "", false } }, "programs:error programs:error programs:warning", "losetup"},
		{"1970", func(f *fixture) { f.now = returns(time.Unix(5, 0)) }, "clock:error", "1970-01-01"},
		{"bad host name", func(f *fixture) { f.Facts.Hostname = "_" }, "node-name:error", `"_"`},
		{"host name to be set", func(f *fixture) { f.Facts.Hostname, f.Config.Host.Hostname = "_", "edge" }, "", ""},
		{"localhost", func(f *fixture) { f.Facts.Hostname = "localhost.localdomain" }, "node-name:warning", ""},
		{"no address", func(f *fixture) { f.AddressErr = errors.New("none fits") }, "address:error", "none fits"},
		{"address to be added", func(f *fixture) {
			f.AddressErr, f.Prepared, f.Config.Host.Interface.Name = errors.New("none fits"), false, "eth0"
		}, "", ""},
		{"LAN among the pods", func(f *fixture) { f.address("eth1", "10.244.7.5/24") }, "network-overlap:error", "address 10.244.7.5/24 on eth1"},
		{"VPN among the Services", func(f *fixture) { f.route("10.100.0.0/16", "wg0", "") }, "network-overlap:error", "serviceCIDRs"},
		{"wide route", func(f *fixture) { f.route("10.128.0.0/9", "wg0", "") }, "network-overlap:warning", "10.128.0.0/9"},
		{"route into the pod network", func(f *fixture) { f.route("10.244.2.0/24", "eth0", "192.0.2.11") }, "network-overlap:error", ""},
		{"the cluster's own routes", func(f *fixture) {
			f.Founded = true
			f.route("10.244.2.0/24", "eth0", "192.0.2.11")
			f.route("10.96.0.0/12", "lo", "")
			f.route("0.0.0.0/1", "tun0", "")
			f.address("kube-ipvs0", "10.96.0.1/32")
		}, "", ""},
		{"no route", func(f *fixture) { f.routable = func(netip.Addr) bool { return false } }, "service-route:warning", "ip route add 10.96.0.0/12 dev eth0"},
		{"resolver loop", func(f *fixture) { f.nameservers = servers("127.0.0.1") }, "resolver:warning", "/etc/resolv.conf lists [127.0.0.1]"},
		{"resolver to be set", func(f *fixture) {
			f.nameservers, f.Config.Host.DNS.Servers = servers("::1"), []netip.Addr{f.Address}
		}, "", ""},
		{"port taken", func(f *fixture) { f.Ports[0].Number = 22 }, "ports:error", "the API server needs, is held by sshd"},
		{"k3s", func(f *fixture) { f.running[0] = process{pid: 77, name: "k3s-server"} }, "other-kubelet:error", "pid 77"},
		{"kubelet unit", func(f *fixture) { f.Facts.Systemd = true; f.file(kubeletLink, "") }, "other-kubelet:error", "disable --now kubelet.service"},
		{"unit without systemd", func(f *fixture) { f.file(kubeletLink, "") }, "", ""},
		{"masked unit", func(f *fixture) {
			f.Facts.Systemd = true
			f.file(kubeletLink, "")
			f.fs["etc/systemd/system/kubelet.service"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("/dev/null")}
		}, "", ""},
		{"firewalld", func(f *fixture) { f.running[0].name = "firewalld" }, "firewall:warning", "--add-source=10.244.0.0/16"},
		{"ufw", func(f *fixture) { f.file("etc/ufw/ufw.conf", "ENABLED=yes\n") }, "firewall:warning", "ufw route allow to 10.244.0.0/16"},
		{"ufw opened", func(f *fixture) {
			f.file("etc/ufw/ufw.conf", "ENABLED=yes\n")
			f.file("etc/ufw/user.rules", "-A ufw-user-forward -s 10.244.0.0/16 -j ACCEPT")
		}, "", ""},
		{"ufw shuts nodes out", func(f *fixture) {
			f.Open = []string{"6443/tcp", "2380/tcp"}
			f.file("etc/ufw/ufw.conf", "ENABLED=yes\n")
			f.file("etc/ufw/user.rules", "-s 10.244.0.0/16\n--dport 6443\n--dport 23800")
		}, "firewall:warning", "Run: ufw allow 2380/tcp"},
		{"firewalld shuts nodes out", func(f *fixture) {
			f.running[0].name, f.Open = "firewalld", []string{"8472/udp"}
			f.file("etc/firewalld/zones/trusted.xml", "10.244.0.0/16")
		}, "firewall:warning", "--add-port=8472/udp"},
		{"SELinux", func(f *fixture) { f.file("sys/fs/selinux/enforce", "1") }, "selinux:warning", "semanage fcontext"},
		{"SELinux with labels", func(f *fixture) {
			f.file("sys/fs/selinux/enforce", "1")
			f.file("etc/selinux/targeted/contexts/files/file_contexts.local", "/var/lib/kubetend/artifacts/.*/bin(/.*)? container_runtime_exec_t")
		}, "", ""},
		{"NetworkManager", func(f *fixture) { f.running[0].name = "NetworkManager" }, "network-manager:warning", "unmanaged-devices"},
		{"NetworkManager told", func(f *fixture) {
			f.running[0].name = "NetworkManager"
			f.file("etc/NetworkManager/conf.d/k.conf", "unmanaged-devices+=interface-name:cni*")
		}, "", ""},
		{"an add-on's needs", func(f *fixture) {
			f.Config.Addons = []config.Addon{{Name: "longhorn"}}
			f.program = func(name string) (string, bool) { return name, name != "iscsiadm" }
			f.modules["iscsi_tcp"], f.modules["dm_crypt"] = host.ModuleLoadable, host.ModuleAbsent
		}, "addons:error addons:warning addons:warning", "open-iscsi"},
		{"new Kubernetes", func(f *fixture) { f.Config.Version = "v1.99.0" }, "version:warning", "v1.99.0"},
		{"runtime and images", func(f *fixture) {
			f.Runtime = func(context.Context) error { return errors.New("refused") }
			f.Images = func(context.Context) error {
				return problem.List{{Code: "pull", Severity: problem.Warning, Message: "slow", Remedy: "their remedy"}}
			}
		}, "runtime:error images:warning", "their remedy"},
		{"cannot look", func(f *fixture) {
			f.freeSpace = func(string) (host.Disk, error) { return host.Disk{}, fs.ErrPermission }
		}, "disk:warning", "permission denied"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := healthy()
			c.change(f)
			findings := f.run(t.Context(), checks())
			if text := fmt.Sprintf("%+v", []problem.Problem(findings)); summary(findings) != c.want || !strings.Contains(text, c.mentions) {
				t.Errorf("got %s\nwant %q mentioning %q", text, c.want, c.mentions)
			}
			for _, finding := range findings {
				if finding.Remedy == "" {
					t.Errorf("no remedy for %+v", finding)
				}
			}
		})
	}
}

func TestSlowChecksAreBoundedAndRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, stuck := healthy(), make(chan struct{})
		defer close(stuck)
		f.freeSpace = func(string) (host.Disk, error) { <-stuck; return host.Disk{}, nil }
		f.Runtime = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		f.Images = f.Runtime
		start := time.Now()
		findings := f.run(t.Context(), checks())
		if got, took := summary(findings), time.Since(start); got != "disk:warning noexec:warning runtime:error images:error" || took != imagesTimeout {
			t.Errorf("got %s after %s", got, took)
		}
	})
}

func TestDocsListEveryCheck(t *testing.T) {
	page, err := os.ReadFile("../../../docs/host.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Checks\n")
	section, _, _ = strings.Cut(section, "\n#")
	var documented []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|").FindAllStringSubmatch(section, -1) {
		documented = append(documented, row[1])
	}
	if !slices.Equal(documented, Names()) {
		t.Errorf("docs/host.md lists %v\nthe checks are %v", documented, Names())
	}
}
