package node

import (
	"context"
	"errors"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
)

// The steps in this file keep the Node as the config wants it.

// CodeNotGranted is the problem of labels and taints that a worker may not give itself.
const CodeNotGranted problem.Code = "metadata-not-granted"

// The labels by which the catalogue's add-ons choose their nodes.
const (
	workloadsLabel = "kubetend.io/workloads"
	sriovLabel     = "kubetend.io/sriov"
)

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
		// An upgrade, or a leave that was undone, has left a request and a cordon.
		cordon := cluster.Uncordon
		if w.site.Config.Role == config.TieBreaker {
			cordon = cluster.Cordon
		}
		// The next node must hear of a failed upgrade before it gets the turn.
		if err := errors.Join(w.setMetadata(ctx, api), cluster.Tell(ctx, api, name, w.Progress()), cordon(ctx, api, name)); err != nil {
			return err
		}
		return cluster.Ask(ctx, api, name, cluster.NoRequest)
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
		m.Labels[cluster.RolePrefix+string(cfg.Role)] = ""
		m.Labels[cluster.RolePrefix+string(config.ControlPlane)] = w.driver.Traits().RoleValue
	}
	if cfg.Role != config.TieBreaker {
		m.Labels[workloadsLabel] = "true"
	}
	if host.HasSRIOV() {
		m.Labels[sriovLabel] = "true"
	}
	for _, t := range cfg.Taints {
		m.Taints = append(m.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return m
}
