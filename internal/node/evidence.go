package node

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/distro/k3s"
	"github.com/kubetend/kubetend/internal/distro/kubeadm"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/state"
)

// This file is for those who only look at a node.

// SecretFiles lists the files with secrets, other than the config and the state.
// It has those of all distributions, as the state that names one may be damaged.
func SecretFiles() []string {
	return slices.Concat(kubeadm.SecretFiles(), k3s.SecretFiles(), []string{overlay.RecordFile})
}

// StaticPodsOf lists the manifests on a node with that config.
func StaticPodsOf(cfg config.Config) distro.StaticPods {
	return driverOf(cfg).Traces(cfg).StaticPods
}

// CertificatesOf lists where a node in that state uses certificates.
func CertificatesOf(st state.State) []pki.Use {
	if !st.Node.HasCluster() {
		return nil
	}
	return driverOf(st.Node.Config).Certificates(siteOf(st.Life))
}

// API returns a connection to an API server that is ready, with the node's own rights.
func (n *Node) API(ctx context.Context) (*kube.Connection, error) {
	w, err := n.member(false)
	if err != nil {
		return nil, err
	}
	return w.anyAPI(ctx)
}
