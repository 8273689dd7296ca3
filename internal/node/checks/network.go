package checks

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
)

func (c *checker) networkChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: "pod-network", Every: 10 * time.Second, Detect: c.findLostRules, Repair: c.restoreRules},
		{Name: repair.ForwardRules, Budget: 20, Detect: c.findDroppedPods, Repair: c.admitPods},
		{Name: "network-policy", Every: time.Minute, Unhurried: true, Detect: c.findIdlePolicies},
	}
}

func (c *checker) findLostRules(context.Context) error {
	return c.PodNetwork.Check(c.Started.Network())
}

func (c *checker) restoreRules(ctx context.Context) (string, error) {
	if err := c.PodNetwork.Ensure(c.Started.Network()); err != nil || c.PodNetwork.HasProxyTable() {
		return "added them again", err
	}
	// kube-proxy would notice only at its next full sync, which may be an hour away.
	client, err := c.Dial(c.Store.Get().Node.Runtime)
	if err != nil {
		return "", err
	}
	return "added them again, and restarted kube-proxy to restore its rules", client.RemoveSystemPods(ctx, kube.KubeProxy+"-")
}

func (c *checker) findDroppedPods(ctx context.Context) error {
	return c.PodNetwork.CheckAdmitted(ctx, member.ForwardedPods(c.Store.Get().Node.Config))
}

func (c *checker) admitPods(ctx context.Context) (string, error) {
	return "admitted the pods' networks at the end of that chain", c.PodNetwork.Admit(ctx, member.ForwardedPods(c.Store.Get().Node.Config))
}

func (c *checker) findIdlePolicies(ctx context.Context) error {
	m := c.Current()
	if cfg := m.Node.Config; cfg.Network.CNI != config.CNIBridge || !cfg.Role.Votes() || c.Status.Unwell() {
		return nil
	}
	api, err := m.API()
	if err != nil {
		return err
	}
	list, err := api.NetworkingV1().NetworkPolicies(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
	// The API's probe reports an API that is down.
	if err != nil || len(list.Items) == 0 {
		return nil //nolint:nilerr // See above.
	}
	return &problem.Problem{
		Code: CodeIdlePolicies, Severity: problem.Warning, Message: "the cluster has NetworkPolicies, and the bridge network enforces none",
		Evidence: "One is " + list.Items[0].Namespace + "/" + list.Items[0].Name + ".", Remedy: "run a controller that does, such as kube-network-policies, or delete them",
	}
}
