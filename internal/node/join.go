package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file bring a node into a cluster, and take it back out if
// that fails.

func (w *work) token() (token.Token, error) { return token.Parse(string(w.site.Config.Join.Token)) }

// contact reaches a token's cluster. A token that was made before its cluster is
// unknown there until the first node has stored it.
func contact(ctx context.Context, t token.Token) (*kube.Connection, cluster.Record, error) {
	api, record, err := cluster.Contact(ctx, t)
	if p, ok := errors.AsType[*problem.Problem](err); ok && t.Early && p.Code == cluster.CodeTokenRejected {
		err = &problem.Problem{
			Code: cluster.CodeUnreachable, Severity: problem.Error,
			Message: fmt.Sprintf("the cluster does not know the %s yet, or it has been revoked", t),
			Remedy:  "see 'kubetend status' and 'kubetend token list' on the first node",
		}
	}
	return api, record, err
}

// withToken calls use with the token's rights until it succeeds.
func (w *work) withToken(ctx context.Context, progress operation.Progress, use func(token.Token, *kube.Connection, cluster.Record) error) error {
	t, err := w.token()
	if err != nil {
		return err
	}
	patience := w.patience()
	if w.entry.From.Node.HasCluster() {
		// After a boot, its own cluster stays down for as long as this takes.
		patience = min(patience, briefly)
	}
	return w.until(ctx, patience, progress, func(ctx context.Context) error {
		api, record, err := contact(ctx, t)
		if err != nil {
			return err
		}
		defer api.Close()
		return use(t, api, record)
	})
}

// comesEarly reports whether the node may have to wait for its cluster to be founded.
func (w *work) comesEarly() bool {
	t, err := w.token()
	return err == nil && t.Early
}

// preload uses that time to take in a bundle. The same steps run again under the
// cluster's settings, and only then does a failure count.
func (w *work) preload(ctx context.Context, progress operation.Progress) error {
	if w.bundlePath(w.site.Config.Version) == "" || w.site.Config.Version == "" {
		return nil
	}
	list := []func(context.Context, operation.Progress) error{w.preflight, w.fetchArtifacts}
	if !w.site.Config.Runtime.IsEmbedded() {
		list = append(list, w.claimHost, w.installTools, w.startRuntime, w.loadImages)
	}
	if err := w.do(ctx, list...); err != nil {
		progress("left for later: " + err.Error())
	}
	return ctx.Err()
}

// contactCluster learns the cluster's settings, and makes sure that it will have the node.
func (w *work) contactCluster(ctx context.Context, progress operation.Progress) error {
	err := w.withToken(ctx, progress, func(t token.Token, api *kube.Connection, record cluster.Record) (err error) {
		cfg := w.entry.Target.Config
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
		if err := checkName(ctx, cfg, t, api, record, progress); err != nil {
			return err
		}
		for name := range record.Servers {
			// After a rollback, the datastore is ahead, and its own release's could not join.
			if ahead := record.ReleasesOf(name).Datastore; cfg.Role.Votes() && !w.driver.Traits().Whole && release.MinorsAhead(ahead, cfg.Version) > 0 {
				w.entry.Target.Apart.Datastore = ahead
			}
		}
		cluster.Learn(&w.entry.Cluster, record)
		w.entry.Cluster.Followed = record.Target.Serial
		w.entry.Target.Config, err = cfg.In(record.Shared)
		return err
	})
	if err != nil {
		return err
	}
	w.site.Config, w.site.Apart, w.site.Cluster = w.entry.Target.Config, w.entry.Target.Apart, w.entry.Cluster
	// The cluster's networks may need more of the host than the config's did.
	return w.prepareHost(ctx, progress)
}

func checkName(ctx context.Context, cfg config.Config, t token.Token, api *kube.Connection, record cluster.Record, progress operation.Progress) error {
	if server, has := record.Servers[cfg.Name]; has {
		if !cfg.Role.Votes() {
			return cluster.NameTaken(cfg.Name, "It is a control plane, whose place a worker cannot take.")
		}
		// This also finds one whose kubelet has been stopped.
		if _, err := cluster.Recognise(ctx, t, []string{server.API}); err == nil {
			return cluster.NameTaken(cfg.Name, "Its API server answers at "+server.API+".")
		}
	}
	network, err := host.ReadNetwork()
	if err != nil {
		return err
	}
	var own []netip.Addr
	for _, a := range network.Addresses {
		own = append(own, a.Prefix.Addr())
	}
	return cluster.CheckName(ctx, api, cfg.Name, own, progress)
}

// enroll puts the node's credentials in the journal, so that from here on the
// token may expire.
func (w *work) enroll(ctx context.Context, progress operation.Progress) error {
	t, err := w.token()
	if err != nil {
		return err
	}
	get := func(t token.Token, api *kube.Connection, _ cluster.Record) (err error) {
		w.entry.Keys, err = w.driver.Enroll(ctx, w.site, t, api)
		w.site.Keys = w.entry.Keys
		return err
	}
	if t.Kind != token.Founder {
		return w.withToken(ctx, progress, get)
	}
	if !w.site.Founded {
		if err := checkUnfounded(ctx, t); err != nil {
			return err
		}
	}
	return get(t, nil, cluster.Record{})
}

// checkUnfounded keeps a first node that has been reinstalled from founding its
// cluster a second time.
func checkUnfounded(ctx context.Context, t token.Token) error {
	if found, _ := cluster.Recognise(ctx, t, t.Endpoints); found != nil {
		return &problem.Problem{
			Code: cluster.CodeTokenRejected, Severity: problem.Error,
			Message: "the token founds a cluster, and that cluster answers at " + found[0] + " already",
			Remedy:  "join it with a token from 'kubetend token create --role control-plane'",
		}
	}
	return cluster.CheckExpiry(t)
}

// issueTokens lets in the nodes that have been waiting for a founder.
func (w *work) issueTokens(ctx context.Context, _ operation.Progress) error {
	t, err := w.token()
	if err != nil {
		return err
	}
	for _, grant := range t.Grants {
		if time.Now().Before(grant.Expires) {
			if err := w.issue(ctx, grant); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *work) registerNode(ctx context.Context, progress operation.Progress) error {
	return w.withAPI(ctx, w.patience(), progress, func(api *kube.Connection) error {
		if err := w.claimNode(ctx, api, progress); err != nil || !w.site.Config.Role.Votes() {
			return err
		}
		_, err := w.freeName(ctx, api, w.site.Config.Name)
		return err
	})
}

func (w *work) claimNode(ctx context.Context, api *kube.Connection, progress operation.Progress) error {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return fmt.Errorf("read the size of the memory: %w", err)
	}
	cfg := w.site.Config
	claimant := cluster.Claimant{
		Name: cfg.Name, Instance: w.site.Cluster.Instance, Addresses: w.site.Addresses,
		Metadata: w.metadata(), Cordoned: cfg.Role == config.TieBreaker,
		Capacity: corev1.ResourceList{
			corev1.ResourcePods:   resource.MustParse("110"),
			corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(machine.Totalram)*int64(machine.Unit), resource.BinarySI),
		},
	}
	if !cfg.Role.Votes() {
		claimant.Metadata = claimant.Metadata.ForKubelet()
	}
	return cluster.Claim(ctx, api, claimant, progress)
}

// unregisterNode takes the Node back out. A cluster that cannot be reached must
// not keep the host from going back to what it was.
func (w *work) unregisterNode(ctx context.Context) error {
	now := w.current()
	if err := now.stopMain(ctx, quiet); err != nil {
		return err
	}
	name, instance := now.site.Config.Name, now.site.Cluster.Instance
	err := now.withAPI(ctx, briefly, quiet, func(api *kube.Connection) error {
		// A Node that it has taken over is the operator's.
		if created, err := cluster.CreatedBy(ctx, api, name, instance); !created {
			return err
		}
		if now.site.Config.Role.Votes() {
			return cluster.Expel(ctx, api, name, instance)
		}
		return now.askToLeave(ctx, api)
	})
	return now.leftBehind(ctx, err)
}

// leftBehind turns a failure to tell the cluster into a warning.
func (w *work) leftBehind(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		w.warn(fmt.Sprintf("the cluster may still list this node; run 'kubetend member remove %s' on a control plane: %v", w.site.Config.Name, err))
	}
	return ctx.Err()
}

// exitCluster undoes enterCluster and what has run since.
func (w *work) exitCluster(ctx context.Context) error {
	w.stopWatch()
	if w.store.Get().Cluster.Instance != w.entry.Cluster.Instance {
		return nil
	}
	now, err := w.lastGood(ctx, w.action())
	if err != nil {
		return err
	}
	if err := now.do(ctx, now.stopMain, now.startRuntime, now.removePods); err != nil {
		return err
	}
	if err := now.retireFiles(ctx, w.asideDir()); err != nil {
		return err
	}
	return w.store.Update(func(s *state.State) {
		s.Node.Stage, s.Cluster = state.Claimed, state.Membership{}
		if w.entry.From.Node.HasCluster() {
			s.Life = w.entry.From
		}
	})
}

// retireFiles removes the node's files, once those that matter are safe in dir.
func (w *work) retireFiles(ctx context.Context, dir string) error {
	if err := w.driver.SetAside(w.site, dir); err != nil {
		return err
	}
	return w.removeFiles(ctx, quiet)
}

// savedDir is where a join keeps the cluster that the node had.
func (w *work) savedDir() string { return w.asideDir() + "-saved" }

// saveCluster retires the node's own cluster: its data, keys and kubeconfigs together.
func (w *work) saveCluster(ctx context.Context, _ operation.Progress) error {
	w.stopWatch()
	old := w.current()
	old.entry.Name, old.entry.Started = w.entry.Name, w.entry.Started
	if err := old.retireFiles(ctx, w.savedDir()); err != nil {
		return err
	}
	w.notice("the cluster that this node had is kept in " + w.savedDir())
	return nil
}

func (w *work) unsaveCluster(ctx context.Context) error {
	if !w.entry.PuttingBack {
		// A file that is half moved cannot be told from one that is half back.
		if !slices.Contains(w.entry.Done, stepSaveCluster) {
			if err := w.saveCluster(ctx, quiet); err != nil {
				return err
			}
		}
		w.entry.PuttingBack = true
		if err := w.saveEntry(); err != nil {
			return err
		}
	}
	return w.putBack(state.Saved{Life: w.entry.From, Dir: w.savedDir()})
}
