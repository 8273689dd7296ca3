package member

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/preflight"
	"github.com/kubetend/kubetend/internal/state"
)

// This file has the interfaces through which the core uses the machine.
// Package linux implements them for a real host, and the simulation in memory.

// Platform is the machine that the node runs on.
type Platform struct {
	// Disk has kubetend's own files.
	Disk       durable.Disk
	Host       Host
	Clock      Clock
	Storage    Storage
	Network    Network
	PodNetwork PodNetwork
	Runtimes   Runtimes
	Programs   Programs
	Init       Init
	Hooks      Hooks
	Children   Children
	Artifacts  Artifacts
	Kube       kube.Connections
	Dialer     cluster.Dialer

	// ConfigFile and DropInDir are the paths of the config's files.
	ConfigFile, DropInDir string
	Breakpoints           operation.Breakpoints
}

// Observer is told what happens on the machine. All of its functions must be set.
type Observer struct {
	Warn func(message string)
	// Deleted is told of each object that kubetend deletes or evicts.
	Deleted func(message string)
	// Exited is called when a child exits unexpectedly.
	Exited func(supervisor.Exit)
}

// Host is the kernel and its settings.
type Host interface {
	// Prepare applies the host settings that a config needs, Persist makes them
	// last without kubetend, and Restore reverts them.
	Prepare(context.Context, config.Config) error
	Persist(config.Config) error
	Restore() error
	Inspect() (host.Facts, error)
	Preflight(context.Context, preflight.Input) problem.List
	Hostname() (string, error)
	HasSRIOV() bool
	ChangedSysctls(config.Config) []string
	Limits() []host.Use
	NameServers(resolvConf string) string
	// Capacity returns the number of processors and the bytes of memory.
	Capacity() (cpus, memory int64, err error)
	// CPUTime returns the CPU time that the daemon has used.
	CPUTime() time.Duration
	// Runs reports whether a process is running. AwaitExit returns once one of the
	// processes has exited or ctx is done.
	Runs(pid int) bool
	AwaitExit(ctx context.Context, pids []int)
	Reboot(context.Context) error
}

// Clock detects that the host's clock has gone back. See [clock.Clock].
type Clock interface {
	Note() error
	Check() error
	Advance() (moved bool, err error)
}

// Storage is the file operations that must take mounts and other processes into account.
type Storage interface {
	// Check fails unless all the given mounts and paths exist.
	Check(config.WaitFor) error
	Resolve(dir string) (resolved string, inMemory bool)
	DiskOf(path string) (host.Disk, error)
	// Lock takes an exclusive lock on the file, and waits while another process holds it.
	Lock(ctx context.Context, path string) (release func(), err error)
	// SetAside moves files into dir. Each keeps its path below that.
	SetAside(paths []string, dir string) error
	// SetAsidePods moves what an earlier kubelet has left into dir.
	SetAsidePods(dir string) error
	// Move moves a file or folder, even to another disk.
	Move(path, destination string) error
	Aside(dirs ...string) []aside.Entry
	RemoveTree(dir string) error
	RemoveEmptyTree(dir string) error
	// Flush syncs the file system that holds path.
	Flush(path string) error
}

// Network is the host's links and routes. See the functions of the same names in package host.
type Network interface {
	Read() (host.Network, error)
	HasLink(name string) bool
	Address(host.AddressQuery) (netip.Addr, error)
	SecondAddress(first netip.Addr, podCIDRs []netip.Prefix, previous netip.Addr) (netip.Addr, error)
	Isolated(podCIDRs []netip.Prefix) bool
	Routable(netip.Addr) bool
	SetStandIn(netip.Addr) error
	SetAnchor(netip.Addr) error
	RouteServices(cidrs []netip.Prefix, own netip.Addr) error
	// AvoidServers has the API proxy prefer all other servers to these.
	AvoidServers(addresses []string) error
	// ServedNames returns the names in the certificate of the server at an address.
	ServedNames(ctx context.Context, address string) []string
	// Listening returns the first of the addresses to accept a connection, or "".
	Listening(ctx context.Context, addresses []string) string
}

// PodNetwork manages the built-in pod network and the CNI plugins. See the
// functions of the same names in package podnet.
type PodNetwork interface {
	Plugins() (dir string, ok bool)
	InstallPlugins(from string) error
	DamagedPlugins(from string) []string
	LinkPlugins(dirs []string) error
	CapturingPortmap(context.Context) string
	Exists() bool
	Ensure(podnet.Network) error
	Faults(context.Context, podnet.Expected) ([]podnet.Fault, error)
	Probeable(podnet.Dirs) bool
	AttachProbe(ctx context.Context, dirs podnet.Dirs, afresh bool) (netip.Addr, error)
	DetachProbe(context.Context, podnet.Dirs) error
	// Dial connects from the probe, or else from the host.
	Dial(ctx context.Context, fromProbe bool, network, address string) (net.Conn, error)
	Route(own netip.Addr, clusterCIDRs []netip.Prefix, peers []podnet.Peer) error
	Admit(ctx context.Context, pods []netip.Prefix) error
	CheckAdmitted(ctx context.Context, pods []netip.Prefix) error
	Scrub() error
	SetAsideAddons(from, dir string) error
	Release() error
	Remove() error
}

// Programs manages the programs on the host's PATH. A tools map goes from a name on PATH to the program's path.
type Programs interface {
	// Link adds symlinks for the tools that the host lacks, and Unlink removes them.
	Link(tools map[string]string) error
	Unlink(tools map[string]string) error
	// Copy copies the tools, and every file in dirs, onto PATH. It moves the files that they
	// replace to aside. With keepHosts, it copies a tool only over kubetend's own symlink.
	Copy(tools map[string]string, dirs []string, keepHosts bool, aside string) error
	// Linked returns the version of kubetend's program that a link on PATH leads to, or "".
	Linked(name string) string
	// Reports says whether the program at path reports the given version.
	Reports(ctx context.Context, path, version string) bool
	// Version returns a program's version, or "".
	Version(ctx context.Context, name string) string
}

// Init is the host's init system. See the methods of the same names of [service.Stock].
type Init interface {
	Systemd() bool
	Hold(context.Context, state.Service) error
	Unhold(context.Context, state.Service) error
	Enable(context.Context, state.Service) error
	Start(context.Context, state.Service) error
	// Detach copies what the services and their settings files need out of
	// kubetend's folder, and points them to the copies.
	Detach(services []state.Service, settings []string) error
	// Uninstall removes the daemon's own service.
	Uninstall(context.Context) error
}

// Hooks is the operator's programs that run while the main process is stopped.
type Hooks interface {
	List(config.Hooks) ([]hook.Hook, error)
	Run(ctx context.Context, h hook.Hook, reason lifecycle.Reason, timeout time.Duration) error
}

// Children is the processes that outlive the daemon. See [supervisor.Supervisor].
type Children interface {
	Start(context.Context, supervisor.Spec) error
	Stop(ctx context.Context, name string) error
	Kill(name string) error
	Status(name string) supervisor.Status
	All() []supervisor.Status
	Frozen(name string) bool
	Close()
}

// Artifacts gives access to the releases on the node, and to bundles that hold others. See [artifact.Store].
type Artifacts interface {
	Inspect(bundlePath string) (bundle.Manifest, error)
	Holds(bundle.Manifest) bool
	Ensure(context.Context, artifact.Request) (artifact.Set, error)
	Take(version string, paths map[string]string) error
	Lookup(version string) artifact.Set
	Damaged(version string, ownRuntime, thorough bool) []string
	Staged() []string
	AddonPacks() []string
	// DropOlder deletes the releases that are older than all the given versions.
	DropOlder(versions ...string) error

	Runtime() []state.Release
	NextRuntime(digests map[string]string) state.Replacement
	MissingRuntime(digests map[string]string) []state.Release
	Renews(bundle.Manifest) bool
	Extracted(bundle.Manifest) bool
	ExtractRuntime(context.Context, artifact.Request) error
	FetchRuntime(context.Context, artifact.Request) error
	Unpack(ctx context.Context, releases []state.Release, progress func(string)) error
	Use(...state.Release) error
	DropOutdated() error
}

// Runtimes is the container runtimes. See the functions and methods of the same names in package cri.
type Runtimes interface {
	Choose(context.Context, config.Runtime) (cri.Runtime, error)
	Embed(state.Folders) cri.Runtime
	Dial(cri.Runtime) (CRI, error)
	Setup(context.Context, cri.Runtime, cri.Settings) (RuntimeSetup, error)
	Scrub(cri.Runtime) error
	Wake(cri.Runtime) error
	CheckStore(context.Context, cri.Runtime) (cri.StoreDamage, error)
	Stamp(cri.Runtime, podnet.Dirs) string
	EndContainers(cri.Runtime) error
	Remove(cri.Runtime) error
}

// RuntimeSetup says how to run a runtime that kubetend manages.
type RuntimeSetup struct {
	Spec supervisor.Spec
	// Installed means that its files are in place, and Install puts them there.
	Installed bool
	Install   func() error
}

// CRI is a client of a runtime. See [cri.Client].
type CRI interface {
	distro.Containers
	Close() error
	Version(context.Context) (string, error)
	CgroupDriver(context.Context) (string, error)
	CNIDirs(context.Context) (plugins []string, configs string, err error)

	Missing(ctx context.Context, images []string) ([]string, error)
	Lacking(context.Context, cri.Images) ([]string, error)
	EnsureImages(context.Context, cri.Images) error
	CompareImage(ctx context.Context, name string, mend bool) ([]string, error)
	Unpin(context.Context) error
	UnpinOtherTags(ctx context.Context, needed []string) error

	PID(ctx context.Context, id string) (int, error)
	NeverStarted(ctx context.Context, known map[string]bool) (images []string, exited map[string]bool, err error)
	Sandboxes(context.Context) (map[string]bool, error)
	StopSandbox(ctx context.Context, id string) error
	RestoreSnapshots(ctx context.Context, folders map[string]string) error
	TrySandbox(ctx context.Context, cgroupDriver string, hostNetwork bool) error
	RemoveDead(context.Context, cri.Container) error
	EndPods(ctx context.Context, names []string) error
	RemoveSystemPods(ctx context.Context, prefix string) error
	RemoveFuturePods(ctx context.Context, now time.Time) (removed int, err error)
	RemovePods(context.Context) error
}
