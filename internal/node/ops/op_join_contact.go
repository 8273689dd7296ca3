package ops

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/member"
)

// The steps in this file use a token.

// withToken calls use with the token's rights until it succeeds.
func withToken(ctx context.Context, r *Run, use func(token.Token, *kube.Connection, cluster.Record) error) error {
	t, err := r.Member.Token()
	if err != nil {
		return err
	}
	stall := r.Member.StallTimeout
	if r.Entry.From.Node.HasCluster() {
		// After a boot, the node's own cluster stays down during this wait, so keep it short.
		stall = min(stall, member.Briefly)
	}
	return r.Member.Until(ctx, stall, func(ctx context.Context) error {
		api, record, err := member.Contact(ctx, r.Dialer, t)
		if err != nil {
			return err
		}
		defer api.Close()
		return use(t, api, record)
	})
}

// comesEarly reports whether the node may have to wait for its cluster to be founded.
func comesEarly(r *Run) bool {
	t, err := r.Member.Token()
	return err == nil && t.Early
}

// preload loads a bundle while the node waits for its cluster to be founded. It
// ignores failures, because the same steps run again with the cluster's settings.
func preload(ctx context.Context, r *Run) error {
	if r.Member.BundlePath(r.Node.Config.Version) == "" || r.Node.Config.Version == "" {
		return nil
	}
	list := []func(context.Context, *Run) error{preflightJoiner, fetchArtifacts}
	if !r.Node.Config.Runtime.IsEmbedded() {
		list = append(list, claimHost, installTools, startRuntime, loadImages)
	}
	if err := do(ctx, r, list...); err != nil {
		operation.Report(ctx, "left for later: "+err.Error())
	}
	return ctx.Err()
}

// contactCluster fetches the cluster's settings, and checks that the cluster will accept the node.
func contactCluster(ctx context.Context, r *Run) error {
	err := withToken(ctx, r, func(t token.Token, api *kube.Connection, record cluster.Record) (err error) {
		cfg := r.Entry.Target.Config
		cfg.Version = cmp.Or(cfg.Version, record.Version)
		if err := cluster.CheckSkew(cfg.Version, record.Version, cfg.Role.Votes()); err != nil {
			return err
		}
		if of := config.DistributionOf(record.Version); of != cfg.Distribution {
			return &problem.Problem{
				Code: cluster.CodeWrongCluster, Severity: problem.Error,
				Message: fmt.Sprintf("the cluster runs %s, and this node is to run %s", of, cfg.Distribution), Remedy: "give it a config with distribution: " + string(of),
			}
		}
		if cfg.Role.Votes() && !record.Servers.Replicated() {
			return health.Failing("the cluster has not moved its data to etcd yet", "", "see 'kubetend status' on its control plane")
		}
		if err := checkName(ctx, r, cfg, t, api, record); err != nil {
			return err
		}
		for name := range record.Servers {
			// After a rollback, the cluster's etcd is newer than that of this node's
			// release, which could not join it.
			if ahead := record.ReleasesOf(name).Datastore; slices.Contains(r.Driver.UpgradeStages(cfg.Role), upgrade.Datastore) && release.MinorsAhead(ahead, cfg.Version) > 0 {
				r.Entry.Target.ComponentVersions.Datastore = ahead
			}
		}
		cluster.Learn(&r.Entry.Cluster, record)
		r.Entry.Cluster.Followed = record.Target.Serial
		r.Entry.Target.Config, err = cfg.In(record.Shared)
		return err
	})
	if err != nil {
		return err
	}
	r.Node.Config, r.Node.ComponentVersions, r.Node.Cluster = r.Entry.Target.Config, r.Entry.Target.ComponentVersions, r.Entry.Cluster
	// The cluster's networks may need host settings that the config's networks did not.
	return prepareHost(ctx, r)
}

func checkName(ctx context.Context, r *Run, cfg config.Config, t token.Token, api *kube.Connection, record cluster.Record) error {
	if server, has := record.Servers[cfg.Name]; has {
		if !cfg.Role.Votes() {
			return cluster.NameTaken(cfg.Name, "It is a control plane, whose place a worker cannot take.")
		}
		// This also detects a live control plane whose kubelet is stopped.
		if _, err := cluster.Recognise(ctx, r.Dialer, t, []string{server.API}); err == nil {
			return cluster.NameTaken(cfg.Name, "Its API server answers at "+server.API+".")
		}
	}
	network, err := r.Network.Read()
	if err != nil {
		return err
	}
	var own []netip.Addr
	for _, a := range network.Addresses {
		own = append(own, a.Prefix.Addr())
	}
	return cluster.CheckName(ctx, api, cfg.Name, own, operation.Progress(ctx))
}

// enroll puts the node's credentials in the journal, so that from here on the
// token may expire.
func enroll(ctx context.Context, r *Run) error {
	t, err := r.Member.Token()
	if err != nil {
		return err
	}
	get := func(t token.Token, api *kube.Connection, _ cluster.Record) (err error) {
		r.Entry.Keys, err = r.Driver.Enroll(ctx, *r.Node, t, api)
		r.Node.Keys = r.Entry.Keys
		return err
	}
	if t.Kind != token.Founder {
		return withToken(ctx, r, get)
	}
	if !r.Node.Founded {
		if err := member.CheckUnfounded(ctx, r.Dialer, t); err != nil {
			return err
		}
	}
	return get(t, nil, cluster.Record{})
}
