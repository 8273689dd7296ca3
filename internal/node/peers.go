package node

import (
	"context"
	"errors"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// This file is how a node deals with the others while its own API server may be down.

// peerTimeout bounds a question to a server that may be gone.
const peerTimeout = 3 * time.Second

// servers lists the other control planes, as they were last heard of.
func (w *work) servers() []state.Server {
	m := w.site.Cluster
	if stored := w.store.Get().Cluster; stored.Instance == m.Instance {
		m = stored
	}
	return m.Servers.Except(w.site.Config.Name)
}

// remember changes the stored membership, if it is still this work's.
func (w *work) remember(change func(*state.Membership)) error {
	return w.store.Update(func(s *state.State) {
		if s.Cluster.Instance == w.site.Cluster.Instance {
			change(&s.Cluster)
			w.site.Cluster = s.Cluster
		}
	})
}

// anyAPI returns the first server to say that it is ready.
func (w *work) anyAPI(ctx context.Context) (*kube.Connection, error) {
	access := w.driver.Access(w.site)
	var urls []string
	if !w.peersOnly {
		urls = append(urls, access.Server)
	}
	for _, server := range w.servers() {
		urls = append(urls, "https://"+server.API)
	}

	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	ready, failed := make(chan *kube.Connection, len(urls)), make(chan error, len(urls))
	for _, access.Server = range urls {
		api, err := w.kube.Get(access)
		if err != nil {
			return nil, err
		}
		go func(url string) {
			if err := health.Get(ctx, api.HTTP, url+"/readyz"); err != nil {
				failed <- err
			} else {
				ready <- api
			}
		}(access.Server)
	}
	var failures error
	for range urls {
		select {
		case api := <-ready:
			return api, nil
		case err := <-failed:
			failures = errors.Join(failures, err)
		}
	}
	return nil, cluster.Unreachable(failures)
}

// withAPI calls use with any server that is ready, until it succeeds.
func (w *work) withAPI(ctx context.Context, patience patience, progress operation.Progress, use func(*kube.Connection) error) error {
	return w.until(ctx, patience, progress, func(ctx context.Context) error {
		api, err := w.anyAPI(ctx)
		if err != nil {
			return err
		}
		return use(api)
	})
}

// checkMembership asks the peers that can be reached whether the node still
// belongs, before it serves anything. The watch goes on asking.
func (w *work) checkMembership(ctx context.Context, _ operation.Progress) error {
	if w.store.Get().Node.Stage == state.Member && w.servers() != nil && !w.children.Status(w.driver.Main()).Running {
		if err := w.oust(w.askPeers(ctx)); err != nil {
			return err
		}
		w.registerAgain(ctx)
	}
	w.startWatch(w.site)
	return nil
}

// registerAgain is for a worker whose Node has been deleted, where its certificate counts only with that.
func (w *work) registerAgain(ctx context.Context) {
	if _, keeps := w.driver.(distro.NameKeeper); !keeps || w.site.Config.Role.Votes() {
		return
	}
	// A cluster that does not answer is for the wait to name.
	if api, err := w.anyAPI(ctx); err == nil {
		if _, found, err := cluster.GetNode(ctx, api, w.site.Config.Name); err == nil && !found {
			w.noteError(aboutMetadata, w.claimNode(ctx, api, quiet))
		}
	}
}

// askPeers says why the node no longer belongs. Silence is no reason.
func (w *work) askPeers(ctx context.Context) *problem.Problem {
	if w.hasMember() {
		d := w.datastore()
		defer d.Close()
		return cluster.JudgeByDatastore(w.site.Cluster, d.Survey(ctx, d.urls[1:]))
	}
	return w.askAnyAPI(ctx)
}

func (w *work) askAnyAPI(ctx context.Context) *problem.Problem {
	if api, err := w.anyAPI(ctx); err == nil {
		verdict, _ := w.askAPI(ctx, api)
		return verdict
	}
	return nil
}

func (w *work) askAPI(ctx context.Context, api *kube.Connection) (*problem.Problem, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*peerTimeout)
	defer cancel()
	record, errRecord := cluster.Read(ctx, api)
	node, _, errNode := cluster.GetNode(ctx, api, w.site.Config.Name)
	if err := errors.Join(errRecord, errNode); err != nil {
		return nil, err
	}
	return w.judgeByAPI(cluster.View{Record: record, Nodes: []cluster.Node{node}}), nil
}

func (w *work) judgeByAPI(view cluster.View) *problem.Problem {
	return cluster.JudgeByAPI(w.site.Cluster, w.site.Config.Name, w.site.Config.Role.Votes(), view)
}

// oust records a verdict against the node, and returns it as an error.
func (w *work) oust(verdict *problem.Problem) error {
	if verdict == nil {
		return nil
	}
	if err := w.remember(func(m *state.Membership) { m.Ousted = verdict }); err != nil {
		return err
	}
	return operation.Later(verdict)
}

// takeTurn waits until this control plane may go down. The step update-record
// gives the turn back. What is down already needs none.
func (w *work) takeTurn(ctx context.Context, progress operation.Progress) error {
	leaving := w.action() == lifecycle.DoLeave
	if w.servers() == nil || !leaving && !w.children.Status(w.driver.Main()).Running {
		return nil
	}
	// The node still has its old settings.
	now := w.current()
	d := now.datastore()
	defer d.Close()
	reached := time.Now()
	return w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		api, err := now.anyAPI(ctx)
		switch {
		case leaving && w.forced(), err != nil && !leaving && time.Since(reached) > 2*briefly:
			return nil
		case err != nil:
			return err
		}
		reached = time.Now()
		s := d.survey(ctx)
		if own, _ := d.own(s, now.site.Cluster); !leaving && own.Up && s.Quorum().Tolerates() == 0 && len(s.Quorum().Down) > 0 {
			return &problem.Problem{
				Code: cluster.CodeVoterDown, Severity: problem.Error,
				Message: "restarting this control plane would break the quorum: " + s.Quorum().String(),
				Remedy:  "bring back those that are down, or take them out with 'kubetend member remove'",
			}
		}
		_, err = cluster.Update(ctx, api, func(r *cluster.Record) error {
			return r.TakeTurn(cluster.Turn{Holder: now.site.Config.Name, For: w.entry.Name})
		})
		return err
	})
}
