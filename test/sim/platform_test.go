package sim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/preflight"
)

// This file has the parts of a host that the simulation takes to be sound.

func (p *process) platform(o member.Observer) member.Platform {
	p.locked(func() { p.exited = o.Exited })
	return member.Platform{
		Disk: p.files(), Host: kernel{p}, Clock: steadyClock{}, Storage: storage{p}, Network: network{p}, PodNetwork: podNetwork{p},
		Runtimes: runtimes{p}, Programs: programs{p}, Init: initSystem{p}, Hooks: hooks{p}, Children: children{p},
		Artifacts: artifacts{p}, Kube: &connections{process: p}, Dialer: dialer{p},
	}
}

type kernel struct{ *process }

func (k kernel) Inspect() (facts host.Facts, err error) {
	err = k.observe(func() error {
		facts = host.Facts{Hostname: k.host.name, BootID: k.host.bootID(), CgroupDriver: "systemd", Systemd: true, ResolvConf: k.host.resolvConf}
		return nil
	})
	return facts, err
}

func (k kernel) Reboot(context.Context) error {
	return k.effect("reboot", func() error { k.host.disk.flush(); k.cutPower(k.host, outage); return nil })
}

func (k kernel) Prepare(context.Context, config.Config) error          { return k.touch("prepare the host") }
func (k kernel) Persist(config.Config) error                           { return k.touch("persist the host's settings") }
func (k kernel) Restore() error                                        { return k.touch("restore the host") }
func (k kernel) Hostname() (string, error)                             { return k.host.name, nil }
func (kernel) Preflight(context.Context, preflight.Input) problem.List { return nil }
func (kernel) ChangedSysctls(config.Config) []string                   { return nil }
func (kernel) Limits() []host.Use                                      { return nil }
func (kernel) NameServers(string) string                               { return "" }
func (kernel) HasSRIOV() bool                                          { return false }
func (kernel) Capacity() (cpus, memory int64, err error)               { return 2, 4 << 30, nil }
func (kernel) CPUTime() time.Duration                                  { return 0 }
func (kernel) Runs(int) bool                                           { return true }
func (kernel) AwaitExit(ctx context.Context, _ []int)                  { <-ctx.Done() }

type steadyClock struct{}

func (steadyClock) Note() error            { return nil }
func (steadyClock) Check() error           { return nil }
func (steadyClock) Advance() (bool, error) { return false, nil }

type storage struct{ *process }

func (s storage) SetAside(paths []string, dir string) error {
	for _, path := range paths {
		if err := s.Move(path, filepath.Join(dir, path)); err != nil {
			return err
		}
	}
	return nil
}

// Move takes the next free name, as the real one does.
func (s storage) Move(path, destination string) error {
	disk := s.files()
	if _, err := disk.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	free := destination
	for n := 1; disk.Exists(free); n++ {
		free = fmt.Sprint(destination, ".", n)
	}
	if err := disk.MkdirAll(filepath.Dir(free), 0o700); err != nil {
		return err
	}
	return disk.Move(path, free)
}

func (s storage) RemoveTree(dir string) error {
	if !s.files().Exists(dir) {
		return nil
	}
	return errors.Join(s.files().RemoveAll(dir), s.files().SyncDir(filepath.Dir(dir)))
}

func (s storage) RemoveEmptyTree(dir string) error {
	entries, _ := s.files().ReadDir(dir) // One that is gone has none.
	for _, entry := range entries {
		if entry.IsDir() {
			if err := s.RemoveEmptyTree(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return s.files().RemoveIfEmpty(dir)
}

func (s storage) Flush(string) error {
	return s.effect("flush the disk", func() error { s.host.disk.flush(); return nil })
}

func (s storage) Lock(ctx context.Context, _ string) (release func(), err error) {
	return func() { s.fileLock.Release(1) }, s.fileLock.Acquire(ctx, 1)
}

func (storage) Check(config.WaitFor) error        { return nil }
func (storage) Resolve(dir string) (string, bool) { return dir, false }
func (storage) DiskOf(string) (host.Disk, error)  { return host.Disk{Free: 1 << 40}, nil }
func (storage) SetAsidePods(string) error         { return nil }
func (storage) Aside(...string) []aside.Entry     { return nil }

type network struct{ *process }

func (n network) Read() (host.Network, error) {
	return host.Network{Addresses: []host.LinkAddress{{Link: "eth0", Prefix: netip.PrefixFrom(n.host.address, 24)}}}, nil
}

func (n network) Listening(_ context.Context, addresses []string) (first string) {
	n.locked(func() {
		for _, address := range slices.Backward(addresses) {
			h := n.hostAt(n.host, address)
			if h != nil && (h.pods[apiPod].up() || strings.HasSuffix(address, fmt.Sprint(":", kubeletPort)) && h.main() != nil) {
				first = address
			}
		}
	})
	return first
}

func (n network) Address(host.AddressQuery) (netip.Addr, error) { return n.host.address, nil }
func (network) AvoidServers([]string) error                     { return nil }
func (network) ServedNames(context.Context, string) []string    { return nil }
func (network) HasLink(string) bool                             { return false }
func (network) Isolated([]netip.Prefix) bool                    { return false }
func (network) Routable(netip.Addr) bool                        { return true }
func (network) SetStandIn(netip.Addr) error                     { return nil }
func (network) SetAnchor(netip.Addr) error                      { return nil }
func (network) RouteServices([]netip.Prefix, netip.Addr) error  { return nil }

func (network) SecondAddress(netip.Addr, []netip.Prefix, netip.Addr) (netip.Addr, error) {
	return netip.Addr{}, nil
}

type podNetwork struct{ *process }

func (n podNetwork) Ensure(podnet.Network) error                       { return n.touch("make the pod network") }
func (n podNetwork) Remove() error                                     { return n.touch("remove the pod network") }
func (n podNetwork) Release() error                                    { return n.touch("release the pod network") }
func (podNetwork) Plugins() (string, bool)                             { return "", true }
func (podNetwork) InstallPlugins(string) error                         { return nil }
func (podNetwork) LinkPlugins([]string) error                          { return nil }
func (podNetwork) CapturingPortmap(context.Context) string             { return "" }
func (podNetwork) Exists() bool                                        { return true }
func (podNetwork) Admit(context.Context, []netip.Prefix) error         { return nil }
func (podNetwork) CheckAdmitted(context.Context, []netip.Prefix) error { return nil }
func (podNetwork) Scrub() error                                        { return nil }
func (podNetwork) SetAsideAddons(string, string) error                 { return nil }

func (podNetwork) Route(netip.Addr, []netip.Prefix, []podnet.Peer) error           { return nil }
func (podNetwork) DamagedPlugins(string) []string                                  { return nil }
func (podNetwork) Probeable(podnet.Dirs) bool                                      { return false }
func (podNetwork) DetachProbe(context.Context, podnet.Dirs) error                  { return nil }
func (podNetwork) Faults(context.Context, podnet.Expected) ([]podnet.Fault, error) { return nil, nil }

func (podNetwork) AttachProbe(context.Context, podnet.Dirs, bool) (netip.Addr, error) {
	return netip.Addr{}, nil
}

func (podNetwork) Dial(context.Context, bool, string, string) (net.Conn, error) {
	return nil, errRefused
}

type programs struct{ *process }

func (p programs) Copy(map[string]string, []string, bool, string) error {
	return p.touch("copy the programs")
}
func (programs) Link(map[string]string) error                 { return nil }
func (programs) Unlink(map[string]string) error               { return nil }
func (programs) Reports(context.Context, string, string) bool { return false }
func (programs) Linked(string) string                         { return "" }
func (programs) Version(context.Context, string) string       { return "" }

// hooks has one, which must pass.
type hooks struct{ *process }

func (hooks) List(config.Hooks) ([]hook.Hook, error) {
	return []hook.Hook{{Name: "required/10-db", Required: true}}, nil
}

func (h hooks) Run(context.Context, hook.Hook, lifecycle.Reason, time.Duration) error {
	return h.effect("run the hook", func() error {
		if h.host.main() != nil {
			h.violate("a hook runs on %s while its main process does", h.host.name)
		}
		return nil
	})
}

// noAddons implements [member.Addons] and [member.Volumes].
type noAddons struct{}

func (noAddons) Run(context.Context, kube.Connect) {}
func (noAddons) Observe(addon.Cluster)             {}
func (noAddons) Reread([]config.Addon)             {}
func (noAddons) Pause([]string)                    {}
func (noAddons) Statuses() addon.Statuses          { return nil }
func (noAddons) AsideDirs(config.Config) []string  { return nil }

func (noAddons) SetAsideUnknown(context.Context, dynamic.Interface, config.Config, string) ([]string, error) {
	return nil, nil
}
