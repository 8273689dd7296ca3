package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// forReadOnly is the value of cordonedAnnotation for the cordon of [CordonReadOnly].
const forReadOnly = "disk-read-only"

// Cordon keeps new pods off a Node.
func Cordon(ctx context.Context, api kube.API, name string) error {
	return cordon(ctx, api, name, "", true)
}

// Uncordon undoes Cordon. It leaves a cordon that someone else has set.
func Uncordon(ctx context.Context, api kube.API, name string) error {
	return cordon(ctx, api, name, "", false)
}

// CordonReadOnly sets or lifts the cordon of a node that cannot write its pods' files. Uncordon leaves that one.
func CordonReadOnly(ctx context.Context, api kube.API, name string, on bool) error {
	return cordon(ctx, api, name, forReadOnly, on)
}

func cordon(ctx context.Context, api kube.API, name, reason string, on bool) error {
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		switch have, ours := node.Annotations[cordonedAnnotation]; {
		case on && !node.Spec.Unschedulable:
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedAnnotation, reason)
		case !on && ours && have == reason:
			node.Spec.Unschedulable = false
			delete(node.Annotations, cordonedAnnotation)
		}
		return nil
	})
}
