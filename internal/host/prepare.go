package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// What can fail while a host is prepared.
const (
	CodeModule    problem.Code = "host-module"
	CodeSysctl    problem.Code = "host-sysctl"
	CodeMounts    problem.Code = "host-mounts"
	CodeHostname  problem.Code = "host-name"
	CodeInterface problem.Code = "host-interface"
	CodeDNS       problem.Code = "host-dns"
)

// Prepare gives the host what a node needs and what cfg.Host asks for. It
// changes nothing that is already right, and carries on past a failure: its
// error is a [problem.List] of them all.
func Prepare(ctx context.Context, cfg config.Config) error {
	var failures problem.List
	note := func(code problem.Code, remedy string, errs ...error) {
		for _, err := range errs {
			if err != nil {
				failures = append(failures, problem.From(err, code, remedy)...)
			}
		}
	}
	note(CodeModule, "Install the module for the running kernel, or take it out of host.modules.",
		loadModules(ctx, cfg.Host.Modules)...)
	note(CodeHostname, "Correct host.hostname.",
		setHostname(cfg.Host.Hostname))
	note(CodeInterface, "Correct host.interface. To see the host's interfaces, run: ip address",
		configureInterface(cfg.Host.Interface))
	note(CodeInterface, "Correct proxy.anchor.",
		SetAnchor(cfg.Proxy.Anchor))
	note(CodeSysctl, "Make sure that /proc/sys is writable and that `sysctl -a` lists the name, or correct host.sysctls.",
		setSysctls(cfg.Network.PodCIDRs, cfg.Host.Sysctls)...)
	note(CodeMounts, "Run kubetend with CAP_SYS_ADMIN and outside a chroot, so that this works: mount --make-rshared /",
		shareMounts())
	note(CodeDNS, "Make "+resolvConf+" writable, or take host.dns out of the config.",
		configureDNS(cfg.Host.DNS), writeNoResolver())
	if len(failures) == 0 {
		return nil
	}
	return failures
}

// Restore removes kubetend's addresses on lo and its routes to Services. It also
// puts back the resolv.conf that [Prepare] replaced, so it must run before the
// state folder goes. The management address stays: someone may be connected
// through it.
func Restore() error {
	return errors.Join(restoreDNS(), SetAnchor(netip.Addr{}), SetStandIn(netip.Addr{}), removeServiceRoutes())
}

// Persist has the host's init set the modules and sysctls of [Prepare] at each boot.
func Persist(cfg config.Config) error {
	values := map[string]string{}
	for _, cidr := range cfg.Network.PodCIDRs {
		values[ForwardingSysctl(cidr)], values[BridgeSysctl(cidr)] = "1", "1"
		if cidr.Addr().Is6() {
			for _, name := range acceptRASysctls("2") {
				values[name] = "2"
			}
		}
	}
	maps.Copy(values, cfg.Host.Sysctls)
	var sysctls []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		sysctls = fmt.Appendf(sysctls, "%s = %s\n", name, singleSpaced(values[name]))
	}
	modules := strings.Join(append([]string{Overlay, BridgeNetfilter}, cfg.Host.Modules...), "\n") + "\n"
	return errors.Join(durable.WriteFile("/etc/sysctl.d/90-kubetend-released.conf", sysctls, 0o644),
		durable.WriteFile("/etc/modules-load.d/kubetend-released.conf", []byte(modules), 0o644))
}

// Missing describes the awaited mounts and paths that are not there yet.
func Missing(w config.WaitFor) ([]string, error) {
	var missing []string
	for _, path := range w.Mounts {
		mounted, err := mountinfo.Mounted(path)
		if err != nil && !absent(err) {
			return nil, fmt.Errorf("look for a mount at %s: %w", path, err)
		}
		if !mounted {
			missing = append(missing, "a mount at "+path)
		}
	}
	for _, path := range w.Paths {
		switch _, err := os.Stat(path); {
		case absent(err):
			missing = append(missing, "the path "+path)
		case err != nil:
			return nil, err
		}
	}
	return missing, nil
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}

func setHostname(name string) error {
	if current, err := os.Hostname(); name == "" || err == nil && current == name {
		return nil
	}
	if err := unix.Sethostname([]byte(name)); err != nil {
		return fmt.Errorf("set the host name to %q: %w", name, err)
	}
	return nil
}
