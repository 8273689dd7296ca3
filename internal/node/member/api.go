package member

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/state"
)

// This file is how a node reaches the API while its own server may be down.

// PeerTimeout limits a request to a server that may be down.
const PeerTimeout = 3 * time.Second

// API returns a connection to the node's own server.
func (m *Member) API() (*kube.Connection, error) { return m.Kube.Get(m.Driver.Access(m.Node)) }

// AnyAPI returns a connection to the first API server that reports ready.
func (m *Member) AnyAPI(ctx context.Context) (*kube.Connection, error) {
	access := m.Driver.Access(m.Node)
	var urls []string
	if !m.PeersOnly {
		urls = append(urls, access.Server)
	}
	for _, server := range m.Servers() {
		urls = append(urls, "https://"+server.API)
	}

	ctx, cancel := context.WithTimeout(ctx, PeerTimeout)
	defer cancel()
	ready, failed := make(chan *kube.Connection, len(urls)), make(chan error, len(urls))
	for _, access.Server = range urls {
		api, err := m.Kube.Get(access)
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

// UnreadyServers lists the API servers that are not ready, as host:port. It lists none unless another one is.
func (m *Member) UnreadyServers(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, PeerTimeout)
	defer cancel()
	servers := m.Node.Cluster.Servers.Except("")
	unready := make([]string, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		wg.Go(func() {
			access := m.Driver.Access(m.Node)
			access.Server = "https://" + server.API
			if api, err := m.Kube.Get(access); err != nil || health.Get(ctx, api.HTTP, access.Server+"/readyz") != nil {
				unready[i] = server.API
			}
		})
	}
	wg.Wait()
	if unready = slices.DeleteFunc(unready, func(address string) bool { return address == "" }); len(unready) == 0 || len(unready) == len(servers) {
		return nil
	}
	return unready
}

// WithAnyAPI calls use with any server that is ready, until it succeeds.
func (m *Member) WithAnyAPI(ctx context.Context, stall time.Duration, use func(*kube.Connection) error) error {
	return m.Until(ctx, stall, func(ctx context.Context) error {
		api, err := m.AnyAPI(ctx)
		if err != nil {
			return err
		}
		return use(api)
	})
}

// WithAPI calls try with the node's own API server, and retries through brief outages such as a leader election.
func (m *Member) WithAPI(ctx context.Context, try func(*kube.Connection) error) error {
	return m.Until(ctx, Briefly, func(context.Context) error {
		api, err := m.API()
		if err != nil {
			return err
		}
		return try(api)
	})
}

// Look returns the cluster as it is now.
func (m *Member) Look(ctx context.Context) (cluster.View, error) {
	api, err := m.AnyAPI(ctx)
	if err != nil {
		return cluster.View{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, Briefly)
	defer cancel()
	return cluster.Look(ctx, api)
}

// Situation queries the cluster's current state. If the API does not answer, the result has an empty view.
func (m *Member) Situation(ctx context.Context) upgrade.Situation {
	view, _ := m.Look(ctx)
	var survey *etcd.Survey
	if m.HasEtcd() {
		d := m.Datastore()
		defer d.Close()
		survey = new(d.SurveyAll(ctx))
	}
	return m.SituationOf(m.Store.Get(), view, survey)
}

// SituationOf is what a node in that state knows when it decides on an upgrade.
func (d *Deps) SituationOf(st state.State, view cluster.View, survey *etcd.Survey) upgrade.Situation {
	cfg := st.Node.Config
	return upgrade.Situation{
		Name: cfg.Name, Votes: cfg.Role.Votes(), Parts: st.Node.Parts(), Whole: slices.Contains(d.Drivers.Of(cfg).UpgradeStages(cfg.Role), upgrade.Whole),
		View: view, Survey: survey, Opens: cfg.Upgrade.Window.Opens(time.Now()),
	}
}

// OneWay reports whether the upgrade has gone so far that rolling back needs the old data.
func (d *Deps) OneWay(st state.State) bool {
	return d.SituationOf(st, cluster.View{}, nil).OneWay(st.Upgrade.From, st.Node.Config.Version)
}

// FreeName releases a node's name for use by another host, and reports whether the name was held.
func (m *Member) FreeName(ctx context.Context, api *kube.Connection, name string) (bool, error) {
	if keeper, keeps := m.Driver.(distro.NameKeeper); keeps {
		return keeper.FreeName(ctx, api, name)
	}
	return false, nil
}
