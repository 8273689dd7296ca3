package duty

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// networkFile describes the pod network that Multus wraps. It has the node's
// address, and so cannot be part of an add-on, which all nodes share.
const networkFile = "/var/lib/rancher/k3s/agent/etc/cni/net.d/eve.d/10-eve.conflist"

const networkFormat = `{
  "name": "cbr0",
  "cniVersion": "0.3.1",
  "plugins": [
    {"type": "flannel", "delegate": {"type": "eve-bridge", "nodeIP": %q}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`

func (d *Duties) network() []byte {
	address := d.node.State().Node.Addresses[0]
	return fmt.Appendf(nil, networkFormat, netip.PrefixFrom(address, address.BitLen()))
}

func (d *Duties) multusChecks() []upkeep.Check {
	return []upkeep.Check{{
		Name: "eve-multus-network", Every: often,
		Detect: func(context.Context) error {
			if d.runs(overlay.Multus) && !durable.Holds(networkFile, d.network(), 0o644) {
				return due(networkFile + " lacks the node's address")
			}
			return nil
		},
		Repair: func(context.Context) (string, error) {
			return "wrote it", durable.WriteFile(networkFile, d.network(), 0o644)
		},
	}, {
		// The grace period gives a deleted pod time to stop.
		Name: "eve-multus-pod", Every: 2 * often, Grace: 10 * time.Second,
		Detect: func(ctx context.Context) error {
			return d.forOutdatedMultus(ctx, func(pod string) error { return due(pod + " is older than " + networkFile) })
		},
		Repair: func(ctx context.Context) (string, error) {
			return "deleted it", d.forOutdatedMultus(ctx, func(pod string) error { return d.deletePod(ctx, pod) })
		},
	}}
}

// forOutdatedMultus calls do if this node's Multus started before networkFile last changed.
func (d *Duties) forOutdatedMultus(ctx context.Context, do func(pod string) error) error {
	if !durable.Host().Exists(networkFile) {
		return nil
	}
	return d.forAddon(overlay.Multus, func(client *cri.Client) error {
		file, err := os.Stat(networkFile)
		if err != nil {
			return err
		}
		containers, err := running(ctx, client, metav1.NamespaceSystem, "kube-multus")
		// After the clock has been set back, every pod would seem older.
		if len(containers) == 0 || containers[0].Created.After(file.ModTime()) || time.Now().Before(file.ModTime()) {
			return err
		}
		return do(containers[0].PodName)
	})
}

func (d *Duties) deletePod(ctx context.Context, name string) error {
	access, err := d.access(ctx)
	if err != nil {
		return err
	}
	access.Timeout = 30 * time.Second
	api, err := corev1.NewForConfig(access)
	if err != nil {
		return err
	}
	if err := api.Pods(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
