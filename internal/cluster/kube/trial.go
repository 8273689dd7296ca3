package kube

import (
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/engine/health"
)

// DNSTrial is a Job that runs another image of CoreDNS on the cluster's Corefile. It gets no queries.
type DNSTrial struct {
	client API
	job    *batchv1.Job
}

// StartDNSTrial returns nil if the cluster has no CoreDNS. The Job ends by itself if [DNSTrial.End] is never called.
func StartDNSTrial(ctx context.Context, client API, node, image string) (*DNSTrial, error) {
	dns, err := client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, CoreDNS, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	pod := dns.Spec.Template.Spec
	pod.NodeName, pod.RestartPolicy, pod.TerminationGracePeriodSeconds = node, corev1.RestartPolicyNever, new(int64(0))
	// It has to fit on this node, without taking another pod's place.
	pod.Affinity, pod.NodeSelector, pod.TopologySpreadConstraints, pod.PriorityClassName = nil, nil, nil, ""
	pod.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Containers[0].Image, pod.Containers[0].Resources = image, corev1.ResourceRequirements{}
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "kubetend-dns-trial-"},
		Spec: batchv1.JobSpec{
			Template:     corev1.PodTemplateSpec{Spec: pod},
			BackoffLimit: new(int32(0)), ActiveDeadlineSeconds: new(int64(600)), TTLSecondsAfterFinished: new(int32(60)),
		},
	}
	if job, err = client.BatchV1().Jobs(metav1.NamespaceSystem).Create(ctx, job, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("create a Job: %w", err)
	}
	return &DNSTrial{client, job}, nil
}

// Check passes once the trial's CoreDNS is ready.
func (t *DNSTrial) Check(ctx context.Context) error {
	pods, err := t.client.CoreV1().Pods(t.job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(t.job.Spec.Selector)})
	if err != nil {
		return err
	}
	look := "see 'kubectl -n kube-system get events'"
	if len(pods.Items) == 0 {
		return health.Failing("the Job "+t.job.Name+" has no pod", "", look)
	}
	pod := &pods.Items[0]
	switch {
	case pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded:
		return health.CrashLoop(pod.Spec.Containers[0].Image, "its trial has ended", pod.Status.Message+logTail(ctx, t.client, pod),
			"correct the Corefile with 'kubectl -n kube-system edit configmap coredns'")
	case !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Ready }):
		return health.Failing("the trial of "+pod.Spec.Containers[0].Image+" is not ready", logTail(ctx, t.client, pod), look)
	}
	return nil
}

// End deletes the Job and its pod.
func (t *DNSTrial) End(ctx context.Context) error {
	return ignoreNotFound(t.client.BatchV1().Jobs(t.job.Namespace).Delete(ctx, t.job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}
