// Package workload tries the way that a new pod would take, and finds the first link that fails.
// Its verdict decides whether the node is ready. No operation waits for it, because the operation may be the cure.
package workload

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/status"
)

const (
	// The pause between two tries is at its shortest after a change, and doubles from there.
	shortestPause = 250 * time.Millisecond
	whileWorking  = 10 * time.Second
	whileFailing  = 4 * time.Second
	// grace is how long a link has to fail before it counts.
	grace = 10 * time.Second
)

// Prober tries a node's links. Its exported fields must be set.
type Prober struct {
	*member.Deps
	Repairs *repair.Gate

	failingSince time.Time
	// waiting has the node's pending pods, and since when each has been seen so.
	waiting map[types.UID]*pendingPod
	sandbox sandboxTrial
}

// Run keeps the node's verdict up to date until ctx is done.
func (p *Prober) Run(ctx context.Context) {
	for pause := shortestPause; ; pause *= 2 {
		_, changed := p.Status.Workload()
		switch works := p.round(ctx); {
		case works:
			pause = whileWorking
		case pause >= whileWorking:
			pause = shortestPause
		default:
			pause = min(pause, whileFailing)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			pause = shortestPause
		case <-time.After(pause):
		}
	}
}

// round posts a verdict, and reports whether every link works.
func (p *Prober) round(ctx context.Context) bool {
	post := p.Status.BeginWorkload()
	was, _ := p.Status.Workload()
	err := p.try(ctx)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		p.failingSince = time.Time{}
		post(status.Workload{Works: true})
	case errors.Is(err, errNotNow):
		p.failingSince = time.Time{}
		post(status.Workload{Works: was.Works})
	case p.failingSince.IsZero():
		p.failingSince = time.Now()
	case time.Since(p.failingSince) >= grace:
		cause := problem.From(err, upkeep.CodeCheckFailed, "see 'kubetend logs'")[0]
		if post(status.Workload{Cause: &cause}); was.Cause == nil || was.Cause.Code != cause.Code {
			p.Status.Warn(cause.Message)
		}
	}
	p.Status.SetSuspect(!p.failingSince.IsZero())
	return err == nil
}

// errNotNow means that the node is not in a state in which pods could be tried.
var errNotNow = errors.New("the node is not up")

// try returns the problem of the first link that fails.
func (p *Prober) try(ctx context.Context) (err error) {
	defer problem.Recover(&err)
	st, m := p.Store.Get(), p.Current()
	if !st.InCluster() || st.Stopped {
		return errNotNow
	}
	api, err := m.API()
	if err != nil {
		return errNotNow
	}
	if p.Status.Unwell() {
		// A webhook can be why the node does not come up. Any other failure is a component's to report.
		if p.Status.UnwellFor() > grace {
			if err := findWebhook(ctx, m, api); err != nil {
				return err
			}
		}
		return errNotNow
	}
	// A tie-breaker takes no pods.
	if m.Node.Config.Role == config.TieBreaker {
		return nil
	}
	node, err := api.CoreV1().Nodes().Get(ctx, m.Node.Config.Name, metav1.GetOptions{ResourceVersion: cached})
	if err != nil {
		return err
	}
	if err := kube.AdmitsPods(ctx, api, node, m.Node.Config.Role.Votes()); err != nil {
		return err
	}
	// An operation may be removing the pods and their network.
	ctx, release, err := p.Repairs.Beside(ctx)
	if err != nil {
		return errNotNow
	}
	defer release()
	t := &trial{Prober: p, member: m, api: api, node: node}
	for _, link := range []func(context.Context) error{t.kubelet, t.runtime, t.service, t.dns, t.peer} {
		if err := link(ctx); ctx.Err() != nil {
			// A sandbox that was cut short says nothing.
			p.sandbox = sandboxTrial{}
			return errNotNow
		} else if err != nil {
			return err
		}
	}
	return nil
}

// cached lets the API server answer from memory.
const cached = "0"

// trial is one try of the links.
type trial struct {
	*Prober
	member *member.Member
	api    *kube.Connection
	node   *corev1.Node
	// services is set by the link of that name.
	services distro.Services
}

func findWebhook(ctx context.Context, m *member.Member, api *kube.Connection) error {
	name := m.Node.Config.Name
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{ResourceVersion: cached})
	if err != nil {
		return nil //nolint:nilerr // A component's probe reports it.
	}
	if err := kube.AdmitsPods(ctx, api, node, m.Node.Config.Role.Votes()); problem.Has(err, kube.CodeWebhook) {
		return err
	}
	return kube.AdmitsHeartbeats(ctx, api, name)
}

func failure(code problem.Code, message string, cause error, remedy string) *problem.Problem {
	p := &problem.Problem{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}
	if cause != nil {
		p.Evidence = cause.Error()
	}
	return p
}
