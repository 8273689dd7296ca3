package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubetend/kubetend/internal/engine/health"
)

// cached lets the API server answer from memory, as these reads recur.
const cached = "0"

// GetNode returns the Node once kubelet has reported in during this boot. Until
// then its status is that of the last boot, and usually says Ready.
func GetNode(ctx context.Context, client API, name, bootID string) (*corev1.Node, error) {
	const remedy = "see 'kubetend logs kubelet' or 'kubetend logs k3s'"
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{ResourceVersion: cached})
	switch {
	case apierrors.IsNotFound(err):
		return nil, health.Failing("kubelet has not registered Node "+name, "", remedy+"; if the Node was deleted, run 'kubetend restart'")
	case err != nil:
		return nil, err
	case node.Status.NodeInfo.BootID != bootID:
		return nil, health.Failing("kubelet has not reported since the boot", "", remedy)
	}
	return node, nil
}

// NodeReady checks a Node's Ready condition.
func NodeReady(node *corev1.Node) error {
	evidence := "it has no Ready condition"
	for _, c := range node.Status.Conditions {
		if c.Type != corev1.NodeReady {
			continue
		}
		if c.Status == corev1.ConditionTrue {
			return nil
		}
		evidence = c.Message
	}
	if strings.Contains(evidence, "NetworkReady=false") {
		return health.Failing("the Node has no pod network", evidence, "with network.cni: none, install a CNI add-on; otherwise see the runtime's log")
	}
	return health.Failing("the Node is not Ready", evidence, "see 'kubectl describe node "+node.Name+"'")
}

// AddonLabel names the add-on that an object belongs to.
const AddonLabel = "kubetend.io/addon"

// SystemPodsReady checks the node's pods in kube-system, other than those of add-ons and those in
// except. A pod's status may date from before a power cut, so it is trusted only if running confirms
// each of its containers.
func SystemPodsReady(ctx context.Context, client API, node string, except []string, running func(id string) bool) error {
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
		FieldSelector: onNode(node), LabelSelector: "!" + AddonLabel, ResourceVersion: cached,
	})
	if err != nil {
		return err
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	var names, reasons []string
	for i := range pods.Items {
		if pod := &pods.Items[i]; counts(pod) && !slices.Contains(except, pod.Name) {
			if reason := whyUnready(pod, running); reason != "" {
				names, reasons = append(names, pod.Name), append(reasons, pod.Name+": "+reason)
			}
		}
	}
	if names == nil {
		return nil
	}
	return health.Failing("system pods are not ready: "+strings.Join(names, ", "), strings.Join(reasons, "\n"),
		"see 'kubectl -n kube-system describe pod "+names[0]+"'")
}

// counts reports whether a pod matters for readiness. Pods of Jobs and pods that have ended do not:
// a failed pod has been replaced, and ProxyReady or DNSReady detects a missing one.
func counts(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
		return false
	}
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func whyUnready(pod *corev1.Pod, running func(id string) bool) string {
	for _, c := range pod.Status.ContainerStatuses {
		_, id, _ := strings.Cut(c.ContainerID, "://")
		switch waiting := c.State.Waiting; {
		case waiting != nil:
			return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
		case !running(id):
			return "container " + c.Name + " is not running"
		}
	}
	if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		return "its readiness probe has not passed"
	}
	return ""
}

// ProxyReady checks that kube-proxy, if the cluster has it, runs on the node. SystemPodsReady cannot
// notice a pod that has not been created yet.
func ProxyReady(ctx context.Context, client API, node string) error {
	proxy, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, KubeProxy, metav1.GetOptions{ResourceVersion: cached})
	if err != nil {
		return ignoreNotFound(err)
	}
	rolledOut := daemonSetRolledOut(proxy)
	// Pods on other nodes, such as a dead node, must not affect this node's readiness.
	if proxy.Status.DesiredNumberScheduled > 1 || rolledOut && proxy.Status.DesiredNumberScheduled == 1 {
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
			FieldSelector: onNode(node), LabelSelector: metav1.FormatLabelSelector(proxy.Spec.Selector), ResourceVersion: cached,
		})
		if err != nil {
			return err
		}
		rolledOut = slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return counts(&p) && whyUnready(&p, func(string) bool { return true }) == "" })
	}
	if !rolledOut {
		return health.Failing("kube-proxy is not rolled out", "", "see 'kubectl -n kube-system describe daemonset kube-proxy'")
	}
	return nil
}

func onNode(name string) string { return fields.OneTermEqualSelector("spec.nodeName", name).String() }

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// DNSReady checks that CoreDNS, if the cluster has it, serves somewhere.
func DNSReady(ctx context.Context, client API) error {
	options := metav1.GetOptions{ResourceVersion: cached}
	dns, err := client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, CoreDNS, options)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return err
	case err == nil && !deploymentServes(dns):
		return health.Failing("CoreDNS is not available", fmt.Sprintf("%d of %d pods are available", dns.Status.AvailableReplicas, dns.Status.Replicas),
			"see 'kubectl -n kube-system describe pods -l k8s-app=kube-dns'")
	}
	return nil
}

func daemonSetRolledOut(d *appsv1.DaemonSet) bool {
	return d.Status.ObservedGeneration >= d.Generation && d.Status.UpdatedNumberScheduled >= d.Status.DesiredNumberScheduled &&
		d.Status.NumberReady >= min(1, d.Status.DesiredNumberScheduled)
}

func deploymentServes(d *appsv1.Deployment) bool {
	scaledToZero := d.Spec.Replicas != nil && *d.Spec.Replicas == 0
	return scaledToZero || d.Status.ObservedGeneration >= d.Generation && d.Status.AvailableReplicas > 0
}

// AddonsRolledOut checks that every pod of kube-proxy and CoreDNS is a new one, and ready.
func AddonsRolledOut(ctx context.Context, client API) error {
	unfinished := func(name string, updated, ready, wanted int32) error {
		return health.Failing(fmt.Sprintf("%s is not rolled out (%d new and %d ready pods of %d)", name, updated, ready, wanted), "",
			"see 'kubectl -n kube-system get pods'")
	}
	proxy, errProxy := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, KubeProxy, metav1.GetOptions{})
	dns, errDNS := client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, CoreDNS, metav1.GetOptions{})
	if err := errors.Join(ignoreNotFound(errProxy), ignoreNotFound(errDNS)); err != nil {
		return err
	}
	if s := proxy.Status; errProxy == nil && (!daemonSetRolledOut(proxy) || s.NumberAvailable < s.DesiredNumberScheduled) {
		return unfinished(KubeProxy, s.UpdatedNumberScheduled, s.NumberAvailable, s.DesiredNumberScheduled)
	}
	if s := dns.Status; errDNS == nil && (!deploymentServes(dns) || s.UpdatedReplicas < s.Replicas || s.AvailableReplicas < s.Replicas) {
		return unfinished(CoreDNS, s.UpdatedReplicas, s.AvailableReplicas, s.Replicas)
	}
	return nil
}
