// Package replacement downloads newer releases of the container runtime that
// kubetend installed, and decides when to switch to them.
package replacement

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// Planner plans the replacement of the runtime. It is safe for concurrent use.
type Planner struct {
	*member.Deps
	downloading sync.Mutex

	mu   sync.Mutex
	plan Plan
}

func (p *Planner) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// The problems of a runtime that kubetend has installed.
const (
	CodeRuntimeOutdated problem.Code = "runtime-outdated"
	CodeRuntimeFailed   problem.Code = "runtime-replacement-failed"
)

// Plan is the runtime releases in the artifact store, as of the last Review.
type Plan struct {
	inUse, missing []state.Release
	next           state.Replacement
	// unfetched is why the missing releases could not be downloaded.
	unfetched error
}

// Review updates the plan from the artifact store.
func (p *Planner) Review() {
	digests := p.Store.Get().Node.Config.Artifacts.Digests
	inUse, missing, next := p.Artifacts.Runtime(), p.Artifacts.MissingRuntime(digests), p.Artifacts.NextRuntime(digests)
	p.locked(func() { p.plan.inUse, p.plan.missing, p.plan.next = inUse, missing, next })
}

// Plan returns what the last review has found.
func (p *Planner) Plan() (o Plan) {
	p.locked(func() { o = p.plan })
	return o
}

// failure returns why the next replacement has been undone, if it has been tried.
func (o Plan) failure(st state.State) problem.List {
	if i := slices.IndexFunc(st.Rejected, func(r state.Rejection) bool { return r.Digest == o.next.Digest() }); i >= 0 {
		return st.Rejected[i].Cause
	}
	return nil
}

// Pending reports whether a replacement will happen automatically.
func (o Plan) Pending(st state.State) bool {
	upgrading := st.Upgrade.Phase == state.Upgrading && st.Upgrade.Ready()
	return o.next.To != nil && o.failure(st) == nil && (upgrading || st.Node.Config.Upgrade.Runtime == config.RuntimeAuto)
}

// runtimeHold says what a pending replacement waits for, other than the disruption lock, or "".
func runtimeHold(st state.State) string {
	// An upgrade that ignores the maintenance window replaces the runtime at once too.
	urgent := st.Upgrade.Phase == state.Upgrading && st.Upgrade.Ready() && !st.Upgrade.Windowed
	switch opens := st.Node.Config.Upgrade.Window.Opens(time.Now()); {
	case urgent:
		return ""
	case st.Maintenance:
		return "'kubetend maintenance off'"
	case !opens.IsZero():
		return "the maintenance window, which opens at " + opens.Format(time.RFC3339)
	}
	return ""
}

// Due reports whether the next replacement may begin. It calls look only if all local conditions are met.
func (o Plan) Due(st state.State, look func() cluster.View) bool {
	if !st.Idle() || !o.Pending(st) || runtimeHold(st) != "" {
		return false
	}
	view := look()
	return view.Nodes != nil && (view.Lock.Holder == "" || view.Lock.Holder == st.Node.Config.Name)
}

// Next returns the replacement that comes next.
func (o Plan) Next() state.Replacement { return o.next }

// KeepFetching downloads the missing releases, and tries again every hour.
func (p *Planner) KeepFetching(ctx context.Context, cfg config.Config) {
	for cfg.Upgrade.Runtime == config.RuntimeAuto && p.Artifacts.MissingRuntime(cfg.Artifacts.Digests) != nil {
		// Some downloads may succeed even if others fail.
		before := p.Artifacts.NextRuntime(cfg.Artifacts.Digests).Digest()
		err := p.Download(ctx, cfg)
		if p.Review(); p.Plan().next.Digest() != before {
			p.Status.RequestJob()
		}
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Hour):
		}
	}
}

// Download fetches the missing releases once.
func (p *Planner) Download(ctx context.Context, cfg config.Config) error {
	if !p.downloading.TryLock() {
		return errors.New("they are being downloaded already")
	}
	defer p.downloading.Unlock()
	transport := cfg.Transport()
	defer transport.CloseIdleConnections()
	err := p.Artifacts.FetchRuntime(ctx, artifact.Request{Mirror: cfg.Artifacts.Mirror, Digests: cfg.Artifacts.Digests, Transport: transport, Progress: operation.Progress(ctx)})
	if ctx.Err() == nil {
		p.locked(func() { p.plan.unfetched = err })
	}
	return err
}

// Problems says why a node in that state has an outdated runtime.
func (o Plan) Problems(st state.State) problem.List {
	if cause := o.failure(st); cause != nil {
		return problem.List{{
			Code: CodeRuntimeFailed, Message: "the replacement of " + o.next.String() + " has failed, and was undone", Evidence: problem.Quote(cause),
			Remedy: "remove the cause, and try it again with 'kubetend apply'",
		}}
	}
	if o.missing == nil && o.next.To == nil {
		return nil
	}
	p := problem.Problem{Code: CodeRuntimeOutdated, Message: "the runtime that kubetend has installed is out of date: " + releaseNames(o.inUse)}
	switch hold := runtimeHold(st); {
	case st.Node.Config.Upgrade.Runtime != config.RuntimeAuto:
		p.Remedy = "it is replaced in the next upgrade of Kubernetes; with upgrade.runtime set to auto, it is replaced now"
	case o.missing != nil:
		p.Evidence = "The node does not have " + releaseNames(o.missing) + "."
		if o.unfetched != nil {
			p.Evidence += "\n" + problem.Quote(problem.From(o.unfetched, "", ""))
		}
		p.Remedy = fmt.Sprintf("kubetend tries to download them every hour; without a network, have kubetend %s run "+
			"'kubetend bundle create FILE --version %s --arch %s' where there is one, and run 'kubetend up --bundle FILE' here", release.Version(), release.NewestKubernetes, runtime.GOARCH)
		if st.Node.Config.Version == release.NewestKubernetes {
			p.Remedy += "; it replaces the node's bundle of that version, so give it the same -f and --image"
		}
	case hold != "":
		p.Remedy = "its replacement waits for " + hold
	default:
		p.Remedy = "it is replaced as soon as the node is ready and holds the disruption lock"
	}
	return problem.List{p}
}

func releaseNames(releases []state.Release) string {
	var names []string
	for _, r := range releases {
		names = append(names, r.String())
	}
	return strings.Join(names, ", ")
}
