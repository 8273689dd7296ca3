package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// The problems of a pod network that has been changed or has gone stale.
const (
	CodeNetworkDamaged problem.Code = "pod-network-rules-lost"
	CodeServiceRules   problem.Code = "service-rules-lost"
	CodeNameServers    problem.Code = "name-servers-changed"
)

func (c *checker) networkChecks() []upkeep.Check {
	pods, resolver := &networkWatch{checker: c, hadPorts: map[string]bool{}}, &resolverWatch{checker: c}
	return []upkeep.Check{
		{Name: "pod-network", Every: 10 * time.Second, Grace: 2 * time.Second, Budget: 20, Detect: pods.find, Repair: pods.repair},
		{Name: repair.ServiceRules, Every: 10 * time.Second, Grace: 5 * time.Second, Budget: 10, Detect: c.findLostServices, Repair: c.restartProxy},
		{Name: "name-servers", Grace: 5 * time.Second, Budget: 20, Unhurried: true, Detect: resolver.find, Repair: resolver.repair},
		{Name: repair.ForwardRules, Budget: 20, Detect: c.findDroppedPods, Repair: c.admitPods},
		{Name: "network-policy", Every: time.Minute, Unhurried: true, Detect: c.findIdlePolicies},
	}
}

// networkWatch is the check of the pod network's links, addresses, rules and files.
type networkWatch struct {
	*checker
	// hadTunnel is the ID of the main process that has been seen with a tunnel to the other nodes.
	hadTunnel int
	hadPorts  map[string]bool
}

func (w *networkWatch) faults(ctx context.Context) ([]podnet.Fault, error) {
	m := w.Current()
	client, err := w.Dial(w.Store.Get().Node.Runtime)
	if err != nil {
		return nil, err
	}
	want := podnet.Expected{Network: w.Started.Network(), Dirs: m.NetworkDirs(), Stop: client.StopSandbox, HadPorts: w.hadPorts}
	// The runtime's probe reports a runtime that is down.
	if want.Sandboxes, err = client.Sandboxes(ctx); err != nil {
		return nil, nil //nolint:nilerr // See above.
	}
	// A Node that has been registered again may have other addresses for its pods.
	if own, _ := m.OwnNode(); want.NodeCIDRs != nil && own.PodCIDRs != nil {
		want.NodeCIDRs = own.PodCIDRs
	}
	faults, err := w.PodNetwork.Faults(ctx, want)
	switch main := w.Children.Status(m.Driver.Main()); {
	case !m.Node.Config.Network.CNI.BringsPlugins() || !main.Running:
	case w.Network.HasLink(podnet.FlannelTunnel):
		w.hadTunnel = main.PID
	case w.hadTunnel != 0 && w.hadTunnel == main.PID && w.Repairs.Allow(repair.ServiceRules) == nil:
		faults = append(faults, podnet.Fault{What: "the link " + podnet.FlannelTunnel + " is gone", Mend: func(ctx context.Context) error {
			return w.Repairs.Ask(ctx, repair.ServiceRules)
		}})
	}
	return faults, err
}

func (w *networkWatch) find(ctx context.Context) error {
	faults, err := w.faults(ctx)
	if faults == nil {
		return err
	}
	var others []string
	for _, f := range faults[1:min(len(faults), 10)] {
		others = append(others, f.What)
	}
	return &problem.Problem{
		Code: CodeNetworkDamaged, Severity: problem.Error, Message: faults[0].What, Evidence: strings.Join(others, "\n"),
		Remedy: "kubetend puts it back by itself; make the host's firewall and network manager leave the pod network alone",
	}
}

func (w *networkWatch) repair(ctx context.Context) (string, error) {
	faults, err := w.faults(ctx)
	for _, f := range faults {
		err = errors.Join(err, f.Mend(ctx))
	}
	return "put the pod network back as it was", err
}

// findLostServices finds that the host itself cannot reach the API's Service, although the API
// answers. kube-proxy would notice its lost rules only at its next full sync, which may be an hour away.
func (c *checker) findLostServices(ctx context.Context) error {
	m := c.Current()
	service := m.APIService()
	if !c.Status.Suspect() || c.Status.Unwell() || !c.Network.Routable(service.Addr()) {
		return nil
	}
	// After a start, the Service may for a while still lead to an address that the API has left. Restarting k3s would begin that anew.
	if time.Since(c.Children.Status(m.Driver.Main()).Since) < time.Minute {
		return nil
	}
	// Each connection may go to another address of the API, and one of those may be dead.
	if c.Network.Listening(ctx, slices.Repeat([]string{service.String()}, 8)) != "" || m.Driver.Services(ctx, m.Node, c.Kube).NoProxy {
		return nil
	}
	return &problem.Problem{
		Code: CodeServiceRules, Severity: problem.Error, Message: "kube-proxy's rules do not lead to the Service at " + service.String(),
		Remedy: "kubetend restarts kube-proxy; make the host's firewall leave its rules alone",
	}
}

func (c *checker) restartProxy(ctx context.Context) (string, error) {
	const done = "restarted kube-proxy to restore its rules"
	if m := c.Current(); m.Driver.Services(ctx, m.Node, c.Kube).ProxyInMain {
		return done, c.Repairs.Ask(ctx, repair.ServiceRules)
	}
	client, err := c.Dial(c.Store.Get().Node.Runtime)
	if err != nil {
		return "", err
	}
	return done, client.RemoveSystemPods(ctx, kube.KubeProxy+"-")
}

// resolverWatch is the check of CoreDNS's name servers. A pod gets its copy of the host's only when it is created.
type resolverWatch struct {
	*checker
	// current is the host's list, since when it has had it, and former the lists from before.
	current string
	since   time.Time
	former  []string
}

// oldPod returns a pod of CoreDNS that has a former list of the host's, or "". One with any other list has it from its own settings.
func (w *resolverWatch) oldPod(ctx context.Context) (pod string, client member.CRI, err error) {
	st := w.Store.Get()
	if now := w.Host.NameServers(st.HostSettings.ResolvConf); now != "" && now != w.current {
		w.former = append(slices.DeleteFunc(w.former, func(list string) bool { return list == now }), w.current)
		w.current, w.since = now, time.Now()
	}
	// The hosts of one network get new name servers together, and not all of their pods should restart at once.
	place := slices.IndexFunc(w.Status.Nodes(), func(n cluster.Node) bool { return n.Name == st.Node.Config.Name }) % 4
	if len(w.former) < 2 || w.Status.Unwell() || time.Since(w.since) < time.Duration(place)*20*time.Second {
		return "", nil, nil
	}
	if client, err = w.Dial(st.Node.Runtime); err != nil {
		return "", nil, err
	}
	containers, _ := client.Containers(ctx, metav1.NamespaceSystem) // The runtime's probe reports a failure.
	for _, container := range containers {
		if container.Name != kube.CoreDNS || !container.Running {
			continue
		}
		pid, _ := client.PID(ctx, container.ID) // One that has just ended has no list.
		if list := w.Host.NameServers(fmt.Sprintf("/proc/%d/root/etc/resolv.conf", pid)); list != "" && slices.Contains(w.former, list) {
			return container.PodName, client, nil
		}
	}
	return "", nil, nil
}

func (w *resolverWatch) find(ctx context.Context) error {
	pod, _, err := w.oldPod(ctx)
	if pod == "" {
		return err
	}
	return &problem.Problem{
		Code: CodeNameServers, Severity: problem.Warning, Message: "the host's name servers have changed, and " + pod + " still asks the old ones",
		Remedy: "kubetend restarts CoreDNS by itself; or run 'kubectl -n kube-system rollout restart deployment coredns'",
	}
}

// repair restarts one pod, so that the other keeps answering. That one's round comes once the node is well again.
func (w *resolverWatch) repair(ctx context.Context) (string, error) {
	pod, client, err := w.oldPod(ctx)
	if pod == "" {
		return "found it restarted already", err
	}
	return "restarted it", client.RemoveSystemPods(ctx, pod)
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
