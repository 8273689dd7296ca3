// Package linux is the real machine behind the interfaces of [member.Platform].
package linux

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/preflight"
)

// Platform returns this host. It changes nothing.
func Platform(o member.Observer) member.Platform {
	return member.Platform{
		Disk: durable.Host(), Host: kernel{}, Clock: clock.Host(), Storage: storage{}, Network: network{}, PodNetwork: podNetwork{},
		Runtimes: runtimes{}, Programs: programs{}, Init: initSystem{}, Hooks: hooks{o.Warn},
		Artifacts: artifacts{artifact.NewStore(layout.ArtifactDir)}, Kube: &kube.Client{OnDelete: o.Deleted}, Dialer: cluster.TLS{},
		Children: supervisor.New(supervisor.Options{
			RunDir: layout.ChildrenDir, LogDir: layout.LogDir, Systemd: service.Systemd(), OnError: func(err error) { o.Warn(err.Error()) }, OnExit: o.Exited,
		}),
		ConfigFile: layout.ConfigFile, DropInDir: layout.DropInDir, Breakpoints: operation.Breakpoints{Path: layout.BreakpointFile},
	}
}

type kernel struct{}

func (kernel) Prepare(ctx context.Context, cfg config.Config) error { return host.Prepare(ctx, cfg) }

func (kernel) Persist(cfg config.Config) error { return host.Persist(cfg) }

func (kernel) Restore() error { return host.Restore() }

func (kernel) Inspect() (host.Facts, error) { return host.Inspect() }

func (kernel) Hostname() (string, error) { return os.Hostname() }

func (kernel) HasSRIOV() bool { return host.HasSRIOV() }

func (kernel) ChangedSysctls(cfg config.Config) []string { return host.ChangedSysctls(cfg) }

func (kernel) Limits() []host.Use { return host.Limits() }

func (kernel) NameServers(resolvConf string) string { return host.PodNameServers(resolvConf) }

func (kernel) CPUTime() time.Duration { return host.CPUTime() }

func (kernel) Runs(pid int) bool { return unix.Kill(pid, 0) == nil }

func (kernel) AwaitExit(ctx context.Context, pids []int) { supervisor.AwaitAny(ctx, pids) }

func (kernel) Reboot(ctx context.Context) error { return host.Reboot(ctx) }

func (kernel) Preflight(ctx context.Context, in preflight.Input) problem.List {
	return preflight.Run(ctx, in)
}

func (kernel) Capacity() (cpus, memory int64, err error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, 0, fmt.Errorf("read the size of the memory: %w", err)
	}
	return int64(runtime.NumCPU()), int64(info.Totalram) * int64(info.Unit), nil
}

type artifacts struct{ *artifact.Store }

func (artifacts) Inspect(path string) (bundle.Manifest, error) { return bundle.Inspect(path) }

func (a artifacts) DropOlder(versions ...string) error {
	return a.DropBefore(cri.SearchedDirs(), versions...)
}
