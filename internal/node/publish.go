package node

import (
	"bytes"
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file tell the cluster of its settings.

// share returns the cluster's settings as this operation wants them.
func (w *work) share(stored config.Shared) config.Shared {
	switch w.action() {
	case lifecycle.DoInit, lifecycle.DoRestore:
		return w.site.Config.Shared()
	case lifecycle.DoUpdate, lifecycle.DoReconfigure:
		return sharedAfter(stored, w.entry.Target.Asked, w.store.Get())
	default:
		return stored
	}
}

func (w *work) releases() cluster.Releases {
	parts := w.site.Parts()
	return cluster.Releases{ControlPlane: parts.ControlPlane, Datastore: parts.Datastore}
}

func (w *work) publishConfig(ctx context.Context, progress operation.Progress) error {
	cfg, version := w.site.Config, w.releases().ControlPlane
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		record, err := cluster.Read(ctx, api)
		// In a new cluster, the administrator gets its rights from the driver.
		founding := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		if founding {
			record = cluster.Record{ID: w.site.Cluster.ID, Addons: version, Shared: cfg.Shared(), Servers: w.site.Cluster.Servers}
		} else if err != nil {
			return err
		}
		if upgrader, looksAhead := w.driver.(distro.Upgrader); looksAhead && !founding {
			if err := upgrader.GrantAhead(ctx, api); err != nil {
				return err
			}
		}
		// A node that is ahead of the cluster or behind it must not impose its settings.
		if record.Report(cfg.Name, w.releases()); record.Version != version || !w.share(record.Shared).Equal(cfg.Shared()) {
			return nil
		}
		if err := w.driver.Publish(ctx, w.site.As(version), api); err != nil {
			return err
		}
		if err := w.publishAddons(ctx, api, record); err != nil || !founding {
			return err
		}
		return cluster.Found(ctx, api, record)
	})
}

// publishAddons leaves them to another node if that has the turn, and may be
// upgrading them, or if this one has never had their release.
func (w *work) publishAddons(ctx context.Context, api *kube.Connection, record cluster.Record) error {
	site := w.site.As(record.Addons)
	site.Programs = w.artifacts.Lookup(record.Addons)
	if turn := record.Turn; site.Programs.Kubeadm == "" || turn.For == string(lifecycle.DoUpgrade) && turn.Holder != site.Config.Name {
		return nil
	}
	return w.driver.PublishAddons(ctx, site, api)
}

// proveProxy keeps settings on which kube-proxy dies from becoming the cluster's.
func (w *work) proveProxy(ctx context.Context, progress operation.Progress) error {
	if bytes.Equal(w.site.Config.Shared()["KubeProxyConfiguration"], w.store.Get().Node.Config.Shared()["KubeProxyConfiguration"]) {
		return nil
	}
	rolled := w.apiProbe(kube.KubeProxy, func(ctx context.Context, api *kube.Connection) error { return kube.ProxyTakesSettings(ctx, api) })
	return w.wait(ctx, append(w.components(), rolled), progress)
}

// updateRecord tells the cluster where this control plane is and what its config
// has changed, now that it has worked here, and gives back any turn.
func (w *work) updateRecord(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	name := w.site.Config.Name
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		var member uint64
		if d.Exists() {
			var err error
			if member, err = d.Introduce(ctx); err != nil {
				return err
			}
		}
		record, err := cluster.Update(ctx, api, func(r *cluster.Record) error {
			r.Servers[name] = state.Server{API: strings.TrimPrefix(w.driver.Access(w.site).Server, "https://"), Datastore: d.URL}
			r.Shared = w.share(r.Shared)
			w.recordEncryption(r)
			r.Enter(w.site.Cluster, d.URL)
			r.Report(name, w.releases())
			r.EndTurn(name)
			return nil
		})
		if err != nil {
			return err
		}
		return w.remember(func(m *state.Membership) {
			m.Member, m.Moving = member, false
			cluster.Learn(m, record)
		})
	})
}
