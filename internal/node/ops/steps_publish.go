package ops

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file tell the cluster of its settings.

// share returns the cluster's settings as the operation wants them.
func share(r *Run, stored config.Shared) config.Shared {
	if r.Share == nil {
		return stored
	}
	return r.Share(r, stored)
}

// shareAll gives the cluster this node's settings.
func shareAll(r *Run, _ config.Shared) config.Shared { return r.Node.Config.Shared() }

// shareChanges gives the cluster only the settings that this node's files have changed.
func shareChanges(r *Run, stored config.Shared) config.Shared {
	return desired.SharedAfter(stored, r.Entry.Target.Asked, r.Store.Get())
}

func releases(r *Run) cluster.Releases {
	parts := r.Node.Parts()
	return cluster.Releases{ControlPlane: parts.ControlPlane, Datastore: parts.Datastore}
}

func publishConfig(ctx context.Context, r *Run) error {
	cfg, version := r.Node.Config, releases(r).ControlPlane
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		record, err := cluster.Read(ctx, api)
		// In a new cluster, the administrator gets its rights from the driver.
		founding := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		if founding {
			record = cluster.Record{ID: r.Node.Cluster.ID, Addons: version, Shared: cfg.Shared(), Servers: r.Node.Cluster.Servers}
		} else if err != nil {
			return err
		}
		if !founding {
			if err := cluster.GrantNewRights(ctx, api); err != nil {
				return err
			}
		}
		if upgrader, looksAhead := r.Driver.(distro.Upgrader); looksAhead && !founding {
			if err := upgrader.GrantAhead(ctx, api); err != nil {
				return err
			}
		}
		// A node that is ahead of the cluster or behind it must not impose its settings.
		if record.Report(cfg.Name, releases(r)); record.Version != version || !share(r, record.Shared).Equal(cfg.Shared()) {
			return nil
		}
		if err := r.Driver.Publish(ctx, r.Node.As(version), api); err != nil {
			return err
		}
		if err := publishAddons(ctx, r, api, record); err != nil || !founding {
			return err
		}
		return cluster.Found(ctx, api, record)
	})
}

// publishAddons does nothing if another node holds the disruption lock for an upgrade,
// which may include the add-ons, or if this node has never had the add-ons' release.
func publishAddons(ctx context.Context, r *Run, api *kube.Connection, record cluster.Record) error {
	node := r.Node.As(record.Addons)
	node.Programs = r.Artifacts.Lookup(record.Addons)
	if lock := record.Lock; node.Programs.Kubeadm == "" || lock.For == string(lifecycle.DoUpgrade) && lock.Holder != node.Config.Name {
		return nil
	}
	return r.Driver.PublishAddons(ctx, node, api)
}

// updateRecord writes this control plane's address and config changes to the
// cluster's record, now that they have worked here, and releases the disruption lock.
func updateRecord(ctx context.Context, r *Run) error {
	d := r.Member.Datastore()
	defer d.Close()
	name := r.Node.Config.Name
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		var member uint64
		if d.Exists() {
			var err error
			if member, err = d.Introduce(ctx); err != nil {
				return err
			}
		}
		record, err := cluster.Update(ctx, api, func(record *cluster.Record) error {
			record.Servers[name] = state.Server{API: strings.TrimPrefix(r.Driver.Access(*r.Node).Server, "https://"), Datastore: d.URL}
			record.Shared = share(r, record.Shared)
			record.Quota = max(record.Quota, r.Store.Get().Cluster.Quota)
			recordEncryption(r, record)
			record.Enter(r.Node.Cluster, d.URL)
			record.Report(name, releases(r))
			record.ReleaseLock(name)
			return nil
		})
		if err != nil {
			return err
		}
		return r.Member.Remember(func(m *state.Membership) {
			m.Member, m.Moving = member, false
			cluster.Learn(m, record)
		})
	})
}

// recordEncryption records when this API server began to encrypt Secrets, and
// whether an upgrade must leave encryption off.
func recordEncryption(r *Run, record *cluster.Record) {
	st, cfg, asked := r.Store.Get(), r.Node.Config, r.Entry.Target.Asked
	if cfg.Secrets.EncryptAtRest && !st.Node.Config.Secrets.EncryptAtRest || r.Entry.Cluster.ClearUntil.After(record.ClearUntil) {
		record.ClearUntil = time.Now().UTC()
	}
	refused := asked.Gives(config.KeyEncryptAtRest) && !asked.Secrets.EncryptAtRest
	record.StaysClear = record.StaysClear || !cfg.Secrets.EncryptAtRest && (refused || st.Origin.Name != "" || cfg.EVE.Enabled)
}
