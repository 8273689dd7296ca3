package node

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
)

// The steps in this file tell the cluster of its settings.

// share returns the cluster's settings as this operation wants them.
func (w *work) share(stored config.Shared) config.Shared {
	switch w.action() {
	case lifecycle.DoInit:
		return w.site.Config.Shared()
	case lifecycle.DoUpdate, lifecycle.DoReconfigure:
		return stored.Follow(w.store.Get().Node.Asked.Shared(), w.entry.Target.Asked.Shared())
	default:
		return stored
	}
}

func (w *work) publishConfig(ctx context.Context, progress operation.Progress) error {
	cfg := w.site.Config
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		record, err := cluster.Read(ctx, api)
		// In a new cluster, the administrator gets its rights from the driver.
		founding := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		if !founding && (err != nil || record.Version != cfg.Version || !w.share(record.Shared).Equal(cfg.Shared())) {
			// A node that is behind the cluster must not put its old settings back.
			return err
		}
		if err := w.driver.Publish(ctx, w.site, api); err != nil || !founding {
			return err
		}
		return cluster.Found(ctx, api, cluster.Record{ID: w.site.Cluster.ID, Version: cfg.Version, Shared: cfg.Shared(), Servers: w.site.Cluster.Servers})
	})
}

// updateRecord tells the cluster where this control plane is and what its config
// has changed, now that it has worked here, and gives back any turn.
func (w *work) updateRecord(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	name := w.site.Config.Name
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		member, err := d.Introduce(ctx)
		if err != nil {
			return err
		}
		record, err := cluster.Update(ctx, api, func(r *cluster.Record) error {
			r.Servers[name] = cluster.Server{API: strings.TrimPrefix(w.driver.Access(w.site).Server, "https://"), Datastore: d.URL}
			r.Shared = w.share(r.Shared)
			r.EndTurn(name)
			return nil
		})
		if err != nil {
			return err
		}
		return w.remember(func(m *cluster.Membership) {
			m.Member = member
			m.Learn(record)
		})
	})
}
