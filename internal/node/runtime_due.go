package node

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// This file gets the releases that are to replace kubetend's own runtime, and decides when they do.

// The problems of a runtime that kubetend has installed.
const (
	CodeRuntimeOutdated problem.Code = "runtime-outdated"
	CodeRuntimeFailed   problem.Code = "runtime-replacement-failed"
)

// runtimeOutlook is what the store held when it was last looked at.
type runtimeOutlook struct {
	inUse, missing []state.Release
	next           state.Replacement
	// unfetched is why the missing releases could not be downloaded.
	unfetched error
}

func (n *Node) reviewRuntime() {
	digests := n.store.Get().Node.Config.Artifacts.Digests
	inUse, missing, next := n.artifacts.Runtime(), n.artifacts.MissingRuntime(digests), n.artifacts.NextRuntime(digests)
	n.locked(func() { n.outlook.inUse, n.outlook.missing, n.outlook.next = inUse, missing, next })
}

func (n *Node) runtimeOutlook() (o runtimeOutlook) {
	n.locked(func() { o = n.outlook })
	return o
}

// failure returns why the next replacement has been undone, if it has been tried.
func (o runtimeOutlook) failure(st state.State) problem.List {
	if i := slices.IndexFunc(st.Rejected, func(r state.Rejection) bool { return r.Digest == o.next.Digest() }); i >= 0 {
		return st.Rejected[i].Cause
	}
	return nil
}

// pending reports whether a replacement will come by itself.
func (o runtimeOutlook) pending(st state.State) bool {
	upgrading := st.Upgrade.Phase == state.Upgrading && st.Upgrade.Ready()
	return o.next.To != nil && o.failure(st) == nil && (upgrading || st.Node.Config.Upgrade.Runtime == config.RuntimeAuto)
}

// runtimeHold says what a pending replacement waits for, other than the turn, or "".
func runtimeHold(st state.State) string {
	// An upgrade that does not wait for the window brings its runtime along.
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

// due reports whether the next replacement may begin. The cluster is looked at only if that is all that is left to know.
func (o runtimeOutlook) due(st state.State, look func() cluster.View) bool {
	if !idle(st) || !o.pending(st) || runtimeHold(st) != "" {
		return false
	}
	view := look()
	return view.Nodes != nil && (view.Turn.Holder == "" || view.Turn.Holder == st.Node.Config.Name)
}

// nextRuntime returns the replacement that may begin now, if there is one.
func (j *job) nextRuntime(ctx context.Context, st state.State) (_ state.Replacement, due bool) {
	j.reviewRuntime()
	o := j.runtimeOutlook()
	return o.next, j.settled && o.due(st, func() cluster.View {
		view, _ := j.current().look(ctx) // The watch asks again once the API answers.
		return view
	})
}

// followReplacement asks for a job when a replacement may begin, and reports whether one is pending.
func (w *watch) followReplacement(view cluster.View) bool {
	st, o := w.store.Get(), w.runtimeOutlook()
	if w.broughtUp() && o.due(st, func() cluster.View { return view }) {
		w.changed()
	}
	return o.pending(st)
}

// keepFetchingRuntime downloads the missing releases, and tries again every hour.
func (w *work) keepFetchingRuntime(ctx context.Context) {
	for w.site.Config.Upgrade.Runtime == config.RuntimeAuto && w.artifacts.MissingRuntime(w.site.Config.Artifacts.Digests) != nil {
		// Some may have come although others have not.
		before := w.artifacts.NextRuntime(w.site.Config.Artifacts.Digests).Digest()
		err := w.downloadRuntime(ctx, quiet)
		if w.reviewRuntime(); w.runtimeOutlook().next.Digest() != before {
			w.changed()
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

func (w *work) downloadRuntime(ctx context.Context, progress func(string)) error {
	if !w.downloading.TryLock() {
		return errBusy
	}
	defer w.downloading.Unlock()
	cfg := w.site.Config
	transport := cfg.Transport()
	defer transport.CloseIdleConnections()
	err := w.artifacts.FetchRuntime(ctx, artifact.Request{Mirror: cfg.Artifacts.Mirror, Digests: cfg.Artifacts.Digests, Transport: transport, Progress: progress})
	if ctx.Err() == nil {
		w.locked(func() { w.outlook.unfetched = err })
	}
	return err
}

func (o runtimeOutlook) problems(st state.State) problem.List {
	if cause := o.failure(st); cause != nil {
		return problem.List{{
			Code: CodeRuntimeFailed, Message: "the replacement of " + o.next.String() + " has failed, and was undone", Evidence: quote(cause),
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
			p.Evidence += "\n" + quote(problem.From(o.unfetched, "", ""))
		}
		p.Remedy = fmt.Sprintf("kubetend tries to download them every hour; without a network, have kubetend %s run "+
			"'kubetend bundle create FILE --version %s --arch %s' where there is one, and run 'kubetend up --bundle FILE' here", release.Version(), release.NewestKubernetes, runtime.GOARCH)
		if st.Node.Config.Version == release.NewestKubernetes {
			p.Remedy += "; it replaces the node's bundle of that version, so give it the same -f and --image"
		}
	case hold != "":
		p.Remedy = "its replacement waits for " + hold
	default:
		p.Remedy = "it is replaced as soon as the node is ready and has the turn"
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
