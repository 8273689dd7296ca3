package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// FreeLeases implements [distro.Elector]. A new controller manager or scheduler
// would otherwise wait 15 seconds for its own dead predecessor.
func (Driver) FreeLeases(ctx context.Context, node distro.Node, running distro.Running, api *kube.Connection) (freed []string, err error) {
	leases := api.CoordinationV1().Leases(systemNamespace)
	for _, name := range []string{controllerManager, scheduler} {
		// Read the Lease first, so that any container that holds it is in the list below.
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		// In a new cluster, the administrator has no rights yet.
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			continue
		} else if err != nil {
			return freed, err
		}
		containers, err := running.Runtime.Containers(ctx, systemNamespace)
		if err != nil {
			return freed, err
		}
		if !orphaned(lease, node.Facts.Hostname, containers) {
			continue
		}
		// A holder is named after its host, and two hosts may have one name.
		if alone, err := onlyControlPlane(ctx, api, node.Config.Name); err != nil || !alone {
			return freed, err
		}
		lease.Spec.HolderIdentity = nil
		// A conflict means that it has been renewed or taken since.
		if _, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err == nil {
			freed = append(freed, name)
		} else if !apierrors.IsConflict(err) {
			return freed, fmt.Errorf("free the Lease %s: %w", name, err)
		}
	}
	return freed, nil
}

// orphaned reports whether a Lease is this host's, and older than any container that could hold it.
func orphaned(lease *coordinationv1.Lease, hostname string, containers []cri.Container) bool {
	holder, renewed := lease.Spec.HolderIdentity, lease.Spec.RenewTime
	return holder != nil && renewed != nil && strings.HasPrefix(*holder, hostname+"_") &&
		!slices.ContainsFunc(containers, func(c cri.Container) bool { return c.Name == lease.Name && c.Running && c.Created.Before(renewed.Time) })
}

func onlyControlPlane(ctx context.Context, api *kube.Connection, name string) (bool, error) {
	view, err := cluster.Look(ctx, api)
	another := slices.ContainsFunc(view.Nodes, func(n cluster.Node) bool { return n.Name != name && n.Role.Votes() })
	return !another && view.Servers.Except(name) == nil, err
}
