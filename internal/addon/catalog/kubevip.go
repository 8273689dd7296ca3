package catalog

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// What kube-vip and its cloud provider put on a Service.
const (
	vipLabel     = "implementation"
	vipAddresses = "kube-vip.io/loadbalancerIPs"
	vipHost      = "kube-vip.io/vipHost"
	vipFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	vipProvider  = "kube-vip-cloud-provider"
)

// releasedFor names the range for which a Service has given up its address. If it gets
// another outside that, its namespace has a pool of its own.
const releasedFor = "kubetend.io/released-for"

// kubeVIP looks after Services, which the provider never looks at again once they have an address.
type kubeVIP struct {
	NoCare
	services string // the range, or ""
}

func vipServices(ctx context.Context, s *live.Session) ([]*live.Object, error) {
	return s.List(ctx, live.Query{APIVersion: "v1", Kind: "Service", Selector: vipLabel + "=kube-vip"})
}

// allotted reports whether the provider has chosen the Service's address, and not its owner.
func allotted(service *live.Object) bool {
	return slices.ContainsFunc(manifest.Maps(service.Object.Object, "metadata", "managedFields"), func(entry map[string]any) bool {
		return entry["manager"] == vipProvider && manifest.Map(entry, "fieldsV1", "f:spec", "f:loadBalancerIP") != nil
	})
}

// Check takes back addresses that are no longer in the range, so that the provider allots new ones.
func (k kubeVIP) Check(ctx context.Context, s *live.Session, _ bool) ([]manifest.Finding, error) {
	if k.services == "" {
		return nil, nil
	}
	pool, errRange := config.ParseRange(k.services)
	services, err := vipServices(ctx, s)
	if err = errors.Join(errRange, err); err != nil {
		return nil, err
	}
	for _, service := range services {
		address, errAddress := netip.ParseAddr(manifest.Text(service.Object, "spec", "loadBalancerIP"))
		if errAddress == nil && allotted(service) && !pool.Contains(address) && service.GetAnnotations()[releasedFor] != k.services {
			err = errors.Join(err, releaseService(ctx, s, service, k.services, service.GetFinalizers()))
		}
	}
	return nil, err
}

// Sweep also drops the finalizer, which would keep a Service for ever.
func (k kubeVIP) Sweep(ctx context.Context, s *live.Session, uninstalled bool) error {
	if k.services != "" && !uninstalled {
		return nil
	}
	services, err := vipServices(ctx, s)
	for _, service := range services {
		err = errors.Join(err, releaseService(ctx, s, service, nil, slices.DeleteFunc(service.GetFinalizers(), func(f string) bool { return f == vipFinalizer })))
	}
	return err
}

// releaseService takes the label off last, so that it is done again if it is cut.
func releaseService(ctx context.Context, s *live.Session, service *live.Object, mark any, finalizers []string) error {
	if err := s.Patch(ctx, service, live.Fields{"status": live.Fields{"loadBalancer": live.Fields{"ingress": nil}}}, "status"); err != nil {
		return err
	}
	annotations := live.Fields{vipHost: nil, releasedFor: mark}
	patch := live.Fields{"metadata": live.Fields{"labels": live.Fields{vipLabel: nil}, "annotations": annotations, "finalizers": finalizers}}
	if allotted(service) {
		annotations[vipAddresses], patch["spec"] = nil, live.Fields{"loadBalancerIP": nil}
	}
	return s.Patch(ctx, service, patch)
}
