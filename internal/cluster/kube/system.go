package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/engine/health"
)

// The workloads in kube-system without which Services do not work.
const (
	CoreDNS   = "coredns"
	KubeProxy = "kube-proxy"
)

// DNSService is the Service in kube-system at which pods reach CoreDNS.
const DNSService = "kube-dns"

// TolerateInDNS makes CoreDNS tolerate the taints of a cluster's only node, as it has nowhere else to run.
func TolerateInDNS(ctx context.Context, client API, taints []corev1.Taint) error {
	taints = slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	if len(taints) == 0 {
		return nil
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 2})
	if err != nil || len(nodes.Items) > 1 {
		return err
	}
	deployments := client.AppsV1().Deployments(metav1.NamespaceSystem)
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		before, err := deployments.Get(ctx, CoreDNS, metav1.GetOptions{})
		if err != nil {
			return err
		}
		after := before.DeepCopy()
		spec := &after.Spec.Template.Spec
		for _, taint := range taints {
			toleration := corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
			if !slices.Contains(spec.Tolerations, toleration) {
				spec.Tolerations = append(spec.Tolerations, toleration)
			}
		}
		if len(spec.Tolerations) == len(before.Spec.Template.Spec.Tolerations) {
			return nil
		}
		patch, err := guardedPatch(before, after)
		if err != nil {
			return err
		}
		_, err = deployments.Patch(ctx, CoreDNS, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("let CoreDNS tolerate the node's taints: %w", err)
	}
	return nil
}

// RewriteSecrets patches every Secret, so that all are stored with the API server's current
// encryption setting. The server rewrites only the Secrets that need it.
func RewriteSecrets(ctx context.Context, client API) error {
	options := metav1.ListOptions{Limit: 50}
	for {
		page, err := client.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return fmt.Errorf("list Secrets: %w", err)
		}
		for _, secret := range page.Items {
			_, err := client.CoreV1().Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{FieldManager: FieldManager})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("rewrite Secret %s/%s: %w", secret.Namespace, secret.Name, err)
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}

// ProxyTakesSettings passes once a pod of kube-proxy's newest template has stayed up.
func ProxyTakesSettings(ctx context.Context, client API) error {
	const steady = 5 * time.Second
	proxy, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, KubeProxy, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(proxy.Spec.Selector) + ",pod-template-generation=" + proxy.Annotations[appsv1.DeprecatedTemplateGeneration],
	})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		for _, c := range pod.Status.ContainerStatuses {
			if death := c.LastTerminationState.Terminated; death != nil && c.RestartCount > 1 {
				// Between two containers, kubelet has no log to give.
				if output := logTail(ctx, client, &pod); output != "" || c.RestartCount > 3 {
					return health.CrashLoop(KubeProxy, fmt.Sprint("exit status ", death.ExitCode), output, "correct the KubeProxyConfiguration")
				}
			}
			if c.State.Running != nil && time.Since(c.State.Running.StartedAt.Time).Abs() > steady {
				return nil
			}
		}
	}
	return health.Failing("kube-proxy has not run with the new settings yet", "", "see 'kubectl -n kube-system get pods'")
}

func logTail(ctx context.Context, client API, pod *corev1.Pod) string {
	output, err := client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(20))}).DoRaw(ctx)
	if err != nil {
		return ""
	}
	return logfile.Excerpt(string(output))
}
