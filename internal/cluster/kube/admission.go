package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// This file asks by dry runs whether the API would take what a workload needs.

// CodeWebhook is the problem of an admission webhook that blocks requests because it cannot be called.
const CodeWebhook problem.Code = "webhook-failing"

// CodeAdmission is the problem of an API that takes no pods.
const CodeAdmission problem.Code = "pods-not-admitted"

func dryRun() []string { return []string{metav1.DryRunAll} }

// AdmitsPods fails unless the API would create a pod. admin says whether the connection is an
// administrator's, and not the kubelet's of that Node.
func AdmitsPods(ctx context.Context, api *Connection, node *corev1.Node, admin bool) error {
	err := tryPod(ctx, api, trialPod(node, admin))
	// A policy may refuse this pod and take others. One that also refuses the cluster's own is a fault.
	if refused(err) && admin {
		dns, errDNS := api.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, CoreDNS, metav1.GetOptions{ResourceVersion: cached})
		if errDNS != nil {
			return nil //nolint:nilerr // Without a second pod to try, the policy gets the benefit of the doubt.
		}
		pod := &corev1.Pod{ObjectMeta: dns.Spec.Template.ObjectMeta, Spec: dns.Spec.Template.Spec}
		pod.Namespace, pod.GenerateName = dns.Namespace, CoreDNS+"-"
		err = tryPod(ctx, api, pod)
	} else if refused(err) {
		return nil
	}
	if err == nil {
		return nil
	}
	if webhook := BlameWebhook(ctx, api, err); webhook != nil {
		return webhook
	}
	return &problem.Problem{
		Code: CodeAdmission, Severity: problem.Error, Message: "the API admits no pods", Evidence: err.Error(),
		Remedy: "correct or delete the policy, quota or webhook that the evidence names",
	}
}

func tryPod(ctx context.Context, api API, pod *corev1.Pod) error {
	_, err := api.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: dryRun()})
	return err
}

// refused reports whether admission has looked at a request and turned it down.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && strings.Contains(err.Error(), "denied the request")
}

// trialPod meets the strictest Pod Security Standard, which is checked before the validating webhooks are called.
func trialPod(node *corev1.Node, admin bool) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "kubetend-probe-"},
		Spec: corev1.PodSpec{
			NodeName: node.Name,
			Containers: []corev1.Container{{Name: "probe", Image: "pause", SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			}}},
		},
	}
	// A kubelet may create only the mirrors of its static pods.
	if !admin {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "probe"}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
	}
	return pod
}

// AdmitsHeartbeats returns the problem of a webhook that keeps a node from reporting, or nil.
func AdmitsHeartbeats(ctx context.Context, api *Connection, node string) error {
	options := metav1.PatchOptions{DryRun: dryRun()}
	_, errLease := api.CoordinationV1().Leases(corev1.NamespaceNodeLease).Patch(ctx, node, types.MergePatchType, []byte("{}"), options)
	_, errNode := api.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, []byte("{}"), options, "status")
	return BlameWebhook(ctx, api, errors.Join(errLease, errNode))
}

// BlameWebhook returns the problem of the webhook that a request could not get past, or nil if that is not why it has failed.
func BlameWebhook(ctx context.Context, api *Connection, failure error) error {
	if failure == nil {
		return nil
	}
	_, rest, found := strings.Cut(failure.Error(), `failed calling webhook "`)
	name, _, _ := strings.Cut(rest, `"`)
	if !found {
		return nil
	}
	lift := "lift it with the command that 'kubetend status' shows on a control plane"
	if owner := configurationOf(ctx, api, name); owner != "" {
		lift = "lift it with: kubectl delete " + owner
	}
	return &problem.Problem{
		Code: CodeWebhook, Severity: problem.Error, Message: fmt.Sprintf("the admission webhook %s cannot be called, and blocks requests to the API", name),
		Evidence: failure.Error(), Remedy: "bring its server back, or " + lift,
	}
}

// configurationOf returns the kind and name of the object that has a webhook, or "" if the connection may not look.
func configurationOf(ctx context.Context, api *Connection, webhook string) string {
	for _, kind := range []string{"mutatingwebhookconfiguration", "validatingwebhookconfiguration"} {
		list, err := api.Objects.Resource(schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: kind + "s"}).List(ctx, metav1.ListOptions{})
		if err != nil {
			return ""
		}
		for _, item := range list.Items {
			var configuration struct {
				Webhooks []struct {
					Name string `json:"name"`
				} `json:"webhooks"`
			}
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &configuration) // The API has checked it.
			for _, w := range configuration.Webhooks {
				if w.Name == webhook {
					return kind + " " + item.GetName()
				}
			}
		}
	}
	return ""
}
