package ops

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/announce"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeUnreleasable is the problem of a node that would not go on working without kubetend.
const CodeUnreleasable problem.Code = "cannot-release"

// releaseOp hands the node to the host's init, with its pods running.
func releaseOp() Definition {
	return Definition{
		Name: lifecycle.DoRelease, Verb: lifecycle.Release,
		Permit: func(_ context.Context, r *Run) error { return checkRelease(r.Member, true) },
		Steps: func(*Run) steps {
			return steps{
				{Name: "leave-programs", Do: leavePrograms},
				{Name: "unmark-node", Do: unmarkNode, NoReturn: true},
				{Name: "stop-children", Do: endChildren, Rerun: true},
				{Name: "leave-settings", Do: leaveSettings},
				{Name: "start-services", Do: startServices, Rerun: true},
				{Name: "remove-kubetend", Do: removeOwnFiles},
			}
		},
	}
}

// CheckRelease returns why a release would be refused, or nil. A release that has begun is never refused.
func CheckRelease(deps *member.Deps) error {
	if deps.Store.Get().Operation.Name == string(lifecycle.DoRelease) {
		return nil
	}
	return checkRelease(deps.Current(), false)
}

// checkRelease refuses a release before anything changes. Unless final is set,
// a lone node may still use the API proxy, as the job switches that off first.
func checkRelease(m *member.Member, final bool) error {
	st := m.Store.Get()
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
	case m.Driver.UsesProxy(cfg) && (final || st.Cluster.Others):
		return refuse("its clients reach the API by kubetend's proxy", "set api.endpoint to a VIP or a control plane's address, in a control plane's config")
	}
	return nil
}

// WithRealEndpoint returns an input that points a lone node's clients at its API server instead of the proxy.
func WithRealEndpoint(input desired.Input, m *member.Member) desired.Input {
	st := m.Store.Get()
	if !m.Driver.UsesProxy(st.Node.Config) {
		return input
	}
	input = desired.Input{Config: st.Node.Asked, FromFile: st.Node.FromFile}
	input.Config.API.Endpoint = member.NodeOf(st.Life).LocalAPI()
	return input
}

// unmarkNode only warns if the API is down, because an unhealthy node may be released too.
func unmarkNode(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	api, err := r.Member.AnyAPI(ctx)
	if err == nil {
		err = announce.Target{API: api, Name: r.Node.Config.Name, Instance: r.Node.Cluster.Instance}.Unmark(ctx)
	}
	if err != nil && ctx.Err() == nil {
		r.Status.Warn("the Node keeps kubetend's label and condition: " + err.Error())
	}
	return ctx.Err()
}

func startServices(ctx context.Context, r *Run) error {
	for _, s := range r.Entry.Services {
		if err := r.Init.Enable(ctx, s); err != nil {
			return err
		}
		if err := r.Init.Start(ctx, s); err != nil {
			return err
		}
		if !r.Init.Systemd() {
			r.Status.Notice("have the host's init run this at boot, in the place of kubetend: " + service.Stock(s).CommandLine())
		}
	}
	main, _, err := r.Driver.Processes(*r.Node)
	if err != nil || len(main.Ports) == 0 {
		return err
	}
	port := strconv.Itoa(main.Ports[0])
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		// kubelet exits if its runtime is not up yet, and only systemd would start it again.
		if err := r.Init.Start(ctx, r.Entry.Services[len(r.Entry.Services)-1]); err != nil {
			return err
		}
		if r.Network.Listening(ctx, []string{net.JoinHostPort(r.Node.Addresses[0].String(), port), "127.0.0.1:" + port}) == "" {
			return health.Failing(main.Name+" does not listen on port "+port, "", "see its unit's journal, or without systemd /var/log/"+main.Name+".log")
		}
		return nil
	})
}

// leavePrograms puts the node's programs on PATH, unless the host's own are still of its version.
func leavePrograms(ctx context.Context, r *Run) error {
	if err := inspect(ctx, r); err != nil {
		return err
	}
	return r.Programs.Copy(r.Driver.Tools(*r.Node), r.Node.Programs.RuntimeDirs(), hostsProgramsServe(ctx, r), asideDir(r))
}

// hostsProgramsServe reports whether the host's own programs are of the node's version. It
// runs the main program, because a package manager may have replaced it since the adoption.
func hostsProgramsServe(ctx context.Context, r *Run) bool {
	origin, version := r.Store.Get().Origin, r.Node.Config.Version
	return origin.Version == version && origin.Path != "" && r.Programs.Reports(ctx, origin.Path, version)
}

// leaveSettings works out the services to hand over to, while kubetend's files that describe them still exist.
func leaveSettings(ctx context.Context, r *Run) error {
	if err := inspect(ctx, r); err != nil {
		return err
	}
	main, settings, err := r.Driver.Release(*r.Node)
	if err != nil {
		return err
	}
	origin, cfg := r.Store.Get().Origin, r.Node.Config
	if origin.Name == main.Name && origin.Verb == main.Verb {
		main.Unit = origin.Unit
	}
	if hostsProgramsServe(ctx, r) {
		main.Path = origin.Path
	}
	r.Entry.Services = []state.Service{state.Service(main)}
	if r.Member.Runtime.Managed {
		setup, err := runtimeSetup(ctx, r)
		if err != nil {
			return err
		}
		s := setup.Spec
		r.Entry.Services = []state.Service{{Name: filepath.Base(s.Path), Unit: filepath.Base(s.Path) + ".service", Path: s.Path, Args: s.Args, Env: s.Env, Words: strings.Join(s.Args, " ")}, state.Service(main)}
	}
	err = errors.Join(r.Init.Detach(r.Entry.Services, settings), r.PodNetwork.DetachProbe(ctx, r.Member.NetworkDirs()))
	if cfg.Network.CNI == config.CNIBridge {
		err = errors.Join(err, r.PodNetwork.Release())
	}
	if origin.Name == "" || cfg.Host.Sysctls != nil || cfg.Host.Modules != nil {
		err = errors.Join(err, r.Host.Persist(cfg))
	}
	return err
}
