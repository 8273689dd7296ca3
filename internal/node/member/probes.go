package member

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// Each of these sets of probes includes the previous set, so that a wait also notices when a dependency breaks.

// Serving passes once the API can be used.
func (m *Member) Serving() []health.Probe {
	serving, _ := m.Driver.Probes(m.Node, m.Running())
	if m.Runtime.Embedded() {
		return append(serving, m.RuntimeProbe())
	}
	return append([]health.Probe{m.RuntimeProbe()}, serving...)
}

// Components passes once every component is healthy.
func (m *Member) Components() []health.Probe {
	_, rest := m.Driver.Probes(m.Node, m.Running())
	return append(m.Serving(), rest...)
}

// Readiness passes once the node can run workloads.
func (m *Member) Readiness(exceptPods ...string) []health.Probe {
	return append(m.Components(),
		m.NodeProbe(kube.NodeReady),
		m.APIProbe("system-pods", func(ctx context.Context, api *kube.Connection) error { return m.checkSystemPods(ctx, api, exceptPods) }),
		m.APIProbe("services", m.checkServices),
	)
}

// Monitoring is Readiness for a node that has already been ready. It probes the control plane directly
// instead of its pods' status, because a restarted kubelet reports its pods as unready for a while.
func (m *Member) Monitoring() []health.Probe {
	return m.Readiness(m.Driver.ControlPlanePods(m.Node)...)
}

// RuntimeProbe passes once the container runtime answers.
func (m *Member) RuntimeProbe() health.Probe {
	name := string(m.Runtime.Kind)
	remedy, after := "start the host's "+name+", and see its log", ""
	if m.Runtime.Embedded() {
		remedy, after = "see 'kubetend logs "+m.Driver.Main()+"' and "+m.Runtime.Within.Root+"/containerd.log", m.Driver.Main()
	} else if m.Runtime.Managed {
		remedy = "see 'kubetend logs " + name + "'"
	}
	return health.Probe{Name: name, After: after, Check: func(ctx context.Context) error {
		if m.Runtime.Managed {
			if err := distro.ChildUp(m.Children.Status(name)); err != nil {
				return err
			}
		}
		if err := m.CRI.Healthy(ctx); err != nil {
			return health.Failing(name+" is not healthy", err.Error(), remedy)
		}
		return nil
	}}
}

// NodeProbe passes once the Node, as kubelet has reported it in this boot, passes a check.
func (m *Member) NodeProbe(check func(*corev1.Node) error) health.Probe {
	return m.APIProbe("node", func(ctx context.Context, api *kube.Connection) error {
		node, err := kube.GetNode(ctx, api, m.Node.Config.Name, m.Node.Facts.BootID)
		if err != nil {
			return err
		}
		return check(node)
	})
}

// APIProbe returns a probe that runs check against the node's own API server.
func (m *Member) APIProbe(name string, check func(context.Context, *kube.Connection) error) health.Probe {
	return health.Probe{Name: name, After: distro.API, Check: func(ctx context.Context) error {
		api, err := m.API()
		if err != nil {
			return err
		}
		return check(ctx, api)
	}}
}

// checkServices checks CoreDNS only on a control plane, because a worker lacks the rights to read it.
func (m *Member) checkServices(ctx context.Context, api *kube.Connection) error {
	if err := kube.ProxyReady(ctx, api, m.Node.Config.Name); err != nil || !m.Node.Config.Role.Votes() {
		return err
	}
	return kube.DNSReady(ctx, api)
}

func (m *Member) checkSystemPods(ctx context.Context, api *kube.Connection, except []string) error {
	containers, err := m.CRI.Containers(ctx, metav1.NamespaceSystem)
	if err != nil {
		return err
	}
	return kube.SystemPodsReady(ctx, api, m.Node.Config.Name, except, func(id string) bool {
		return slices.ContainsFunc(containers, func(c cri.Container) bool { return c.ID == id && c.Running })
	})
}
