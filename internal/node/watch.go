package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeDutyFailed is the problem of something that the watch could not do.
const CodeDutyFailed problem.Code = "cluster-duty-failed"

// How often a node with company makes its round, when no change calls for one.
const (
	calmRound = 5 * time.Second
	busyRound = time.Second
)

// restPerNode makes the least time between rounds. Each goes through all Nodes, so
// one for every change would cost the square of their number.
const restPerNode = time.Millisecond

// watch keeps a node in step with its cluster, beside the operations. It asks
// for a job when it finds work that only one of those may do.
type watch struct {
	*work
	mirror  *cluster.Mirror
	elected atomic.Bool
	stop    func()

	peers       *etcd.Client
	endCampaign context.CancelFunc
	dnsHosts    []string        // the nodes over which CoreDNS was last spread
	freed       map[string]bool // the lost nodes whose names have been freed
	warden      cluster.Warden
	drain       *cluster.Drain // of a tie-breaker, until it is done
	drained     bool
	expecting   bool // an upgrade or a replacement of the runtime is to come
}

func (n *Node) startWatch(site distro.Site) {
	n.stopWatch()
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	w := &watch{work: &work{Node: n, driver: driverOf(site.Config), site: site}, mirror: cluster.NewMirror(), stop: func() { cancel(); wg.Wait() }}
	w.warden.Notice = n.notice
	if old := n.lastMirror; old != nil && n.mirrored == site.Cluster.Instance {
		// While the API is down, the last view is all that there is.
		w.mirror = old
	}
	n.watch, n.lastMirror, n.mirrored = w, w.mirror, site.Cluster.Instance
	access := w.driver.Access(site)
	wg.Go(func() { w.mirror.Run(ctx, n.kube.Connector(access)) })
	wg.Go(func() { w.run(ctx, &wg) })
	wg.Go(func() {
		n.newWork(state.Operation{Target: state.Settings{Config: site.Config}}).keepFetchingRuntime(ctx)
	})
	if site.Config.Role.Votes() {
		wg.Go(func() { n.watchForSplit(ctx) })
		wg.Go(func() { n.addons.Run(ctx, n.kube.Connector(access)) })
	}
}

// nudgeWatch calls for a round. Only a job may call it.
func (n *Node) nudgeWatch() {
	if n.watch != nil {
		select {
		case n.watch.mirror.Changed <- struct{}{}:
		default:
		}
	}
}

// stopWatch returns once the watch has ended. Only a job or Close may call it.
func (n *Node) stopWatch() {
	if n.watch != nil {
		n.watch.stop()
		n.watch = nil
	}
}

func (w *watch) run(ctx context.Context, wg *sync.WaitGroup) {
	if w.hasMember() {
		w.peers = etcd.NewClient(w.driver.Datastore(w.site))
		defer w.peers.Close()
	}
	for {
		busy, err := w.round(ctx, wg)
		if ctx.Err() != nil {
			return
		}
		w.noteError(aboutDuties, err)
		rested := time.After(min(time.Duration(w.mirror.Size())*restPerNode, calmRound))
		var due <-chan time.Time
		if busy {
			due = time.After(busyRound)
		} else if err != nil || w.site.Cluster.Others || w.expecting || w.site.Config.Proxy.Anchor.IsValid() {
			due = time.After(calmRound)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.mirror.Changed:
		case <-due:
		}
		select {
		case <-ctx.Done():
			return
		case <-rested:
		}
	}
}

// round does all that the watch does, and reports whether something is under way.
func (w *watch) round(ctx context.Context, wg *sync.WaitGroup) (busy bool, err error) {
	st := w.store.Get()
	if st.Cluster.Instance != w.site.Cluster.Instance || !st.Cluster.Belongs() {
		return false, nil
	}
	w.site.Cluster = st.Cluster
	member := st.Node.Stage == state.Member

	view, err := w.mirror.View()
	seen := err == nil
	if seen {
		err = w.absorb(view)
		w.informAddons(view)
	} else if view.Record = (cluster.Record{ID: st.Cluster.ID, Servers: st.Cluster.Servers}); errors.Is(err, cluster.ErrNoView) {
		err = nil
	}
	// While an operation is under way, it is the one that knows which is wanted.
	if anchor := st.Node.Config.Proxy.Anchor; anchor.IsValid() && st.Operation.Name == "" {
		err = errors.Join(err, host.SetAnchor(anchor))
	}
	survey := w.survey(ctx)
	if ctx.Err() != nil {
		return false, nil
	}
	w.post(view, survey, seen)

	if member {
		if verdict := w.judge(ctx, view, survey); verdict != nil {
			defer w.changed()
			return false, w.remember(func(m *state.Membership) { m.Ousted = verdict })
		}
		if !w.site.Cluster.Shared.Equal(st.Cluster.Shared) || w.site.Cluster.MustGrow() && !st.Cluster.MustGrow() {
			w.changed()
		}
	}
	// Without a quorum nothing can be done, and the view may be old.
	if !seen || !member || survey != nil && !survey.Agreed {
		return !member, err
	}
	api, errAPI := w.api()
	if errAPI != nil {
		return false, errors.Join(err, errAPI)
	}
	busy, errDuties := w.duties(ctx, api, view, wg)
	upgrading, errUpgrade := w.followUpgrade(ctx, api, view, survey)
	w.expecting = w.followReplacement(view) || upgrading
	return busy, errors.Join(err, errDuties, errUpgrade)
}

// survey returns nil for a node that has nobody to ask, or no right to.
func (w *watch) survey(ctx context.Context) *etcd.Survey {
	if w.peers == nil || !w.site.Cluster.Others {
		return nil
	}
	return new(w.peers.Survey(ctx, w.datastoreURLs()))
}

func (w *watch) judge(ctx context.Context, view cluster.View, survey *etcd.Survey) *problem.Problem {
	if survey != nil {
		if verdict := cluster.JudgeByDatastore(w.site.Cluster, *survey); verdict != nil {
			return verdict
		}
	}
	if w.judgeByAPI(view) == nil {
		return nil
	}
	// The view may lag, and this is too grave to take from it. A failure leaves
	// it to the next round.
	return w.askAnyAPI(ctx)
}

func (w *watch) duties(ctx context.Context, api *kube.Connection, view cluster.View, wg *sync.WaitGroup) (busy bool, err error) {
	cfg := w.site.Config
	if !cfg.Role.Votes() {
		w.noteError(aboutVersion, cluster.CheckSkew(cfg.Version, view.Version, false))
		if w.noted(aboutMetadata) {
			return false, w.setMetadata(ctx, api)
		}
		return false, nil
	}

	own, found := view.Node(cfg.Name)
	// While an operation is under way, the watch's config may be the old one.
	if found && (own.Instance != w.site.Cluster.Instance || own.Role != cfg.Role && own.Role != config.TieBreaker) && w.store.Get().Operation.Name == "" {
		return true, w.setMetadata(ctx, api)
	}
	if found && cfg.Role == config.TieBreaker && (!own.Cordoned || !w.drained) {
		if err = cluster.Cordon(ctx, api, cfg.Name); err == nil {
			w.drain = cmp.Or(w.drain, &cluster.Drain{Notice: w.notice})
			err = w.drain.Step(ctx, api, own)
		}
		if w.drained, busy = err == nil, err != nil; w.drained {
			w.drain = nil
		}
	}

	w.campaign(ctx, wg)
	if !w.elected.Load() {
		// It may be elected at any moment, and a worker is waiting.
		return busy || view.HasRequests(), err
	}
	err = errors.Join(err, w.warden.Ward(ctx, api, view), w.freeLostNames(ctx, api, view))
	// An adoption moves no pod.
	if w.dnsHosts == nil && w.store.Get().Origin.Name != "" {
		w.dnsHosts = view.Hosts()
	}
	if hosts := view.Hosts(); len(hosts) > 1 && !slices.Equal(hosts, w.dnsHosts) {
		settled, errDNS := cluster.SpreadDNS(ctx, api)
		if err = errors.Join(err, errDNS); settled {
			w.dnsHosts = hosts
		}
	}
	return busy || view.HasRequests(), err
}

// freeLostNames lets a worker that has been reinstalled take over its Node, which it has no right to see to.
func (w *watch) freeLostNames(ctx context.Context, api *kube.Connection, view cluster.View) error {
	lost := map[string]bool{}
	for _, n := range view.Nodes {
		if !n.Lost || n.Role.Votes() {
			continue
		}
		if lost[n.Name] = true; !w.freed[n.Name] {
			if _, err := w.freeName(ctx, api, n.Name); err != nil {
				return err
			}
		}
	}
	w.freed = lost
	return nil
}

// campaign stands for warden while there is anyone to ward: a lone node keeps no Lease.
func (w *watch) campaign(ctx context.Context, wg *sync.WaitGroup) {
	switch running := w.endCampaign != nil; {
	case running && !w.site.Cluster.Others:
		w.endCampaign()
		w.endCampaign = nil
	case !running && w.site.Cluster.Others:
		ctx, w.endCampaign = context.WithCancel(ctx)
		connect, name := w.kube.Connector(w.driver.Access(w.site)), w.site.Config.Name
		wg.Go(func() { cluster.Campaign(ctx, connect, name, &w.elected) })
	}
}
