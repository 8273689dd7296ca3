package node

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/announce"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file hand a node to the host's init, with its pods running.

// CodeUnreleasable is the problem of a node that would not go on working without kubetend.
const CodeUnreleasable problem.Code = "cannot-release"

// usesProxy reports whether clients of the node depend on a child of kubetend's.
func usesProxy(cfg config.Config) bool {
	return driverOf(cfg).Traits().SharedEndpoint && cfg.API.Endpoint == ""
}

// checkRelease refuses before anything changes. A lone node that uses the proxy passes unless it is final.
func checkRelease(st state.State, final bool) error {
	refuse := func(why, remedy string) error {
		return &problem.Problem{Code: CodeUnreleasable, Severity: problem.Error, Message: "the node cannot be released: " + why, Remedy: remedy}
	}
	switch cfg := st.Node.Config; {
	case st.Node.Stage != state.Member || !st.Cluster.Belongs():
		return refuse("it is in no cluster", "'kubetend reset' removes kubetend, and leaves another tool's node alone")
	case st.Stopped:
		return refuse("it is stopped", "run 'kubetend start' first")
	case !st.Upgrade.Phase.Final():
		return refuse("it is in the middle of an upgrade", "let that finish, or run 'kubetend rollback'")
	case cfg.EVE.Enabled:
		return refuse("EVE has no other service for it", "use 'kubetend reset'")
	case st.Cluster.Others && cfg.Network.CNI == config.CNIBridge:
		return refuse("only kubetend keeps the routes between the nodes of the bridge network", "take the other nodes out first")
	case usesProxy(cfg) && (final || st.Cluster.Others):
		return refuse("its clients reach the API by kubetend's proxy", "set api.endpoint to a VIP or a control plane's address, in a control plane's config")
	}
	return nil
}

// CheckRelease returns why a release would be refused. One that has begun is not.
func (n *Node) CheckRelease() error {
	if st := n.store.Get(); st.Operation.Name != string(lifecycle.DoRelease) {
		return checkRelease(st, false)
	}
	return nil
}

// withRealEndpoint returns the input by which a lone node's clients leave the proxy.
func withRealEndpoint(input Input, st state.State) Input {
	if !usesProxy(st.Node.Config) {
		return input
	}
	input = Input{Config: st.Node.Asked, FromFile: st.Node.FromFile}
	input.Config.API.Endpoint = siteOf(st.Life).LocalAPI()
	return input
}

func (w *work) releaseSteps() steps {
	return steps{
		{Name: "leave-programs", Do: w.leavePrograms},
		{Name: "unmark-node", Do: w.unmarkNode, NoReturn: true},
		{Name: "stop-children", Do: w.endChildren, Volatile: true},
		{Name: "leave-settings", Do: w.leaveSettings},
		{Name: "start-services", Do: w.startServices, Volatile: true},
		{Name: "remove-kubetend", Do: w.removeOwnFiles},
	}
}

// leavePrograms puts the node's programs on PATH, unless the host's own are still of its version.
func (w *work) leavePrograms(ctx context.Context, _ operation.Progress) error {
	if err := w.inspect(ctx); err != nil {
		return err
	}
	tools, hostsServe := w.driver.Tools(w.site), w.hostsProgramsServe(ctx)
	maps.DeleteFunc(tools, func(name, tool string) bool {
		return !strings.HasPrefix(tool, layout.ArtifactDir) || !w.ownLink(filepath.Join(toolDir, name)) && hostsServe
	})
	for _, dir := range w.site.Programs.RuntimeDirs() {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			tools[entry.Name()] = filepath.Join(dir, entry.Name())
		}
	}
	for name, tool := range tools {
		if err := w.leaveProgram(tool, filepath.Join(toolDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// hostsProgramsServe asks, as a package manager may have moved them since the adoption.
func (w *work) hostsProgramsServe(ctx context.Context) bool {
	origin, version := w.store.Get().Origin, w.site.Config.Version
	return origin.Version == version && origin.Path != "" && distro.HostProgram(ctx, origin.Path, version, "--version") != ""
}

func (w *work) leaveProgram(tool, path string) error {
	if !w.ownLink(path) && !distro.Exists(filepath.Join(w.asideDir(), path)) {
		if err := distro.SetAside([]string{path}, w.asideDir()); err != nil {
			return err
		}
	}
	program, err := os.Open(tool)
	if err != nil {
		return err
	}
	defer program.Close()
	return durable.WriteFrom(path, program, 0o755)
}

// unmarkNode goes on without an API, as a node that is unwell may be released too.
func (w *work) unmarkNode(ctx context.Context, _ operation.Progress) error {
	w.stopWatch()
	api, err := w.anyAPI(ctx)
	if err == nil {
		err = announce.Target{API: api, Name: w.site.Config.Name, Instance: w.site.Cluster.Instance}.Unmark(ctx)
	}
	if err != nil && ctx.Err() == nil {
		w.warn("the Node keeps kubetend's label and condition: " + err.Error())
	}
	return ctx.Err()
}

// leaveSettings works out the services, while all that tells of them is there.
func (w *work) leaveSettings(ctx context.Context, _ operation.Progress) error {
	if err := w.inspect(ctx); err != nil {
		return err
	}
	main, settings, err := w.driver.Release(w.site)
	if err := errors.Join(err, moveSettingsOut(settings)); err != nil {
		return err
	}
	origin, cfg := w.store.Get().Origin, w.site.Config
	if origin.Name == main.Name && origin.Verb == main.Verb {
		main.Unit = origin.Unit
	}
	if w.hostsProgramsServe(ctx) {
		main.Path = origin.Path
	}
	w.entry.Services = []state.Service{state.Service(main)}
	if w.runtime.Managed {
		setup, err := w.runtimeSetup(ctx)
		if err != nil {
			return err
		}
		s := setup.Spec
		w.entry.Services = []state.Service{{Name: filepath.Base(s.Path), Unit: filepath.Base(s.Path) + ".service", Path: s.Path, Args: s.Args, Env: s.Env, Words: strings.Join(s.Args, " ")}, state.Service(main)}
	}
	for i := range w.entry.Services {
		err = errors.Join(err, moveServiceOut(&w.entry.Services[i]))
	}
	if cfg.Network.CNI == config.CNIBridge {
		err = errors.Join(err, podnet.Release())
	}
	if origin.Name == "" || cfg.Host.Sysctls != nil || cfg.Host.Modules != nil {
		err = errors.Join(err, host.Persist(cfg))
	}
	return err
}

func movedOut(text string) string {
	return strings.ReplaceAll(text, layout.StateDir+"/", layout.ReleasedDir+"/")
}

// moveSettingsOut copies what the programs read in kubetend's folder, and has the given files name the copies.
func moveSettingsOut(settings []string) error {
	targets := map[string]string{}
	for _, path := range settings {
		targets[path] = path
	}
	for _, pattern := range []string{"host/no-resolver.conf", "runtime", "k3s/token", "k3s/registries.yaml"} {
		// What is not there is not read.
		_ = filepath.WalkDir(filepath.Join(layout.StateDir, pattern), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				targets[path] = movedOut(path)
			}
			return nil
		})
	}
	for path, target := range targets {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := durable.WriteFile(target, bytes.ReplaceAll(data, []byte(layout.StateDir+"/"), []byte(layout.ReleasedDir+"/")), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func moveServiceOut(s *state.Service) error {
	if strings.HasPrefix(s.Path, layout.ArtifactDir) {
		s.Path = filepath.Join(toolDir, filepath.Base(s.Path))
	}
	s.Words = movedOut(s.Words)
	for i, arg := range s.Args {
		s.Args[i] = movedOut(arg)
	}
	// All that matters of the environment is a proxy.
	if s.Env = slices.DeleteFunc(s.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") || strings.HasPrefix(v, "HOME=") }); len(s.Env) == 0 {
		return nil
	}
	file := filepath.Join(layout.ReleasedDir, s.Name+".env")
	s.EnvFiles = append(s.EnvFiles, file)
	return service.WriteEnvFile(file, s.Env, 0o600)
}

func (w *work) startServices(ctx context.Context, progress operation.Progress) error {
	for _, stored := range w.entry.Services {
		s := service.Stock(stored)
		if err := s.Enable(ctx); err != nil {
			return err
		}
		if err := s.Start(ctx); err != nil {
			return err
		}
		if !service.Systemd() {
			w.notice("have the host's init run this at boot, in the place of kubetend: " + s.CommandLine())
		}
	}
	main, _, err := w.driver.Processes(w.site)
	if err != nil || len(main.Ports) == 0 {
		return err
	}
	port := strconv.Itoa(main.Ports[0])
	return w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		// kubelet exits if its runtime is not up yet, and only systemd would start it again.
		if err := service.Stock(w.entry.Services[len(w.entry.Services)-1]).Start(ctx); err != nil {
			return err
		}
		if distro.Listening(ctx, []string{net.JoinHostPort(w.site.Addresses[0].String(), port), "127.0.0.1:" + port}) == "" {
			return health.Failing(main.Name+" does not listen on port "+port, "", "see its unit's journal, or without systemd /var/log/"+main.Name+".log")
		}
		return nil
	})
}
