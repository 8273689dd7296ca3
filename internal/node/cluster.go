package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/etcd"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/podnet"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file need the API, and so come after wait-api.

// CodeNotGranted is the problem of labels and taints that a worker may not give itself.
const CodeNotGranted problem.Code = "metadata-not-granted"

// retrying gets a step over a moment's trouble, such as another node's election.
func (w *work) retrying(ctx context.Context, progress operation.Progress, try func(*kube.Connection) error) error {
	return w.until(ctx, briefly, progress, func(context.Context) error {
		api, err := w.api()
		if err != nil {
			return err
		}
		return try(api)
	})
}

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

func (w *work) configureNode(ctx context.Context, progress operation.Progress) error {
	var verdict *problem.Problem
	belongs := w.apiProbe("membership", func(ctx context.Context, api *kube.Connection) (err error) {
		verdict, err = w.askAPI(ctx, api)
		return err
	})
	if err := w.wait(ctx, append(w.serving(), belongs), progress); err != nil || verdict != nil {
		return errors.Join(err, w.oust(verdict))
	}
	registered := w.nodeProbe(func(*corev1.Node) error { return nil })
	if err := w.wait(ctx, append(w.serving(), registered), progress); err != nil {
		return err
	}
	name := w.site.Config.Name
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		// A leave that was undone has left a request and a cordon.
		cordon := cluster.Uncordon
		if w.site.Config.Role == config.TieBreaker {
			cordon = cluster.Cordon
		}
		return errors.Join(w.setMetadata(ctx, api), cluster.Ask(ctx, api, name, cluster.NoRequest), cordon(ctx, api, name))
	})
}

func (w *work) setMetadata(ctx context.Context, api *kube.Connection) error {
	want, name := w.metadata(), w.site.Config.Name
	if w.site.Config.Role.Votes() {
		return errors.Join(kube.TolerateInDNS(ctx, api, want.Taints), kube.SetMetadata(ctx, api, name, want))
	}
	left, err := kube.SetAsKubelet(ctx, api, name, want)
	if err != nil {
		return err
	}
	w.note(aboutMetadata, nil)
	if left != nil {
		w.note(aboutMetadata, problem.List{{
			Code: CodeNotGranted, Message: "the config has labels or taints that a worker may not give itself",
			Evidence: strings.Join(left, "\n"), Remedy: "run those commands as an administrator",
		}})
	}
	return nil
}

// metadata leaves out kubeadm's control-plane taint, so that the node takes workloads.
func (w *work) metadata() kube.Metadata {
	cfg := w.site.Config
	m := kube.Metadata{Labels: map[string]string{}, Annotations: cfg.Annotations}
	maps.Copy(m.Labels, cfg.Labels)
	m.Labels[cluster.InstanceLabel] = w.site.Cluster.Instance
	if cfg.Role.Votes() {
		m.Labels[cluster.RolePrefix+string(config.ControlPlane)], m.Labels[cluster.RolePrefix+string(cfg.Role)] = "", ""
	}
	for _, t := range cfg.Taints {
		m.Taints = append(m.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return m
}

func (w *work) podNetwork(ctx context.Context, progress operation.Progress) error {
	// Pods start as soon as they have a network, so the routes come first.
	err := w.retrying(ctx, progress, func(api *kube.Connection) error {
		view, err := cluster.Look(ctx, api)
		if err != nil {
			return err
		}
		return w.absorb(view)
	})
	cfg := w.site.Config
	if err != nil || cfg.Network.CNI != config.CNIBridge {
		return err
	}
	network := podnet.Network{ClusterCIDRs: cfg.Network.PodCIDRs, Address: w.site.Addresses[0]}
	allotted := w.nodeProbe(func(node *corev1.Node) error {
		network.NodeCIDRs = nil
		for _, text := range node.Spec.PodCIDRs {
			cidr, err := netip.ParsePrefix(text)
			if err != nil {
				return fmt.Errorf("read the Node's pod network: %w", err)
			}
			network.NodeCIDRs = append(network.NodeCIDRs, cidr)
		}
		if network.NodeCIDRs == nil {
			return health.Failing("the Node has not been given a pod CIDR", "", "see 'kubetend logs kube-controller-manager'")
		}
		return nil
	})
	if err := w.wait(ctx, append(w.components(), allotted), progress); err != nil {
		return err
	}
	return podnet.Ensure(network)
}

// absorb brings what the node keeps of its cluster in line with a view: its
// record, its list of API servers and its routes. It writes only what differs.
func (w *work) absorb(view cluster.View) error {
	w.absorbing.Lock()
	defer w.absorbing.Unlock()
	cfg := w.site.Config
	err := w.remember(func(m *cluster.Membership) {
		if view.Revision >= m.Revision {
			m.Others = view.HasOthers(cfg.Name)
		}
		m.Learn(view.Record)
	})
	if err = errors.Join(err, w.driver.Reach(w.site)); cfg.Network.CNI != config.CNIBridge {
		return err
	}
	var peers []podnet.Peer
	for _, n := range view.Nodes {
		if n.Name != cfg.Name {
			peers = append(peers, podnet.Peer{Name: n.Name, Addresses: n.Addresses, PodCIDRs: n.PodCIDRs})
		}
	}
	// The watch tries again, and one node's bad route must not keep another from starting.
	w.noteError(aboutRoutes, podnet.Route(cfg.Network.PodCIDRs, peers))
	return err
}

// post puts the roster where status finds it.
func (w *work) post(view cluster.View, survey *etcd.Survey, seen bool) {
	if !seen && survey == nil {
		return
	}
	roster := cluster.NewRoster(view, survey)
	roster.Epoch = w.site.Cluster.Epoch
	w.locked(func() { w.roster, w.rosterOf = &roster, w.site.Cluster.Instance })
	w.note(aboutQuorum, roster.Problems())
}

// Roster returns the cluster as it was last seen, or nil.
func (n *Node) Roster() *cluster.Roster {
	st := n.store.Get()
	n.mu.Lock()
	defer n.mu.Unlock()
	if st.Node.Stage != state.Member || n.rosterOf != st.Cluster.Instance || st.Cluster.Ousted != nil {
		return nil
	}
	return n.roster
}

func (w *work) nodeProbe(check func(*corev1.Node) error) health.Probe {
	return w.apiProbe("node", func(ctx context.Context, api *kube.Connection) error {
		node, err := kube.GetNode(ctx, api, w.site.Config.Name, w.site.Facts.BootID)
		if err != nil {
			return err
		}
		return check(node)
	})
}

func (w *work) apiProbe(name string, check func(context.Context, *kube.Connection) error) health.Probe {
	return health.Probe{Name: name, After: distro.API, Check: func(ctx context.Context) error {
		api, err := w.api()
		if err != nil {
			return err
		}
		return check(ctx, api)
	}}
}
