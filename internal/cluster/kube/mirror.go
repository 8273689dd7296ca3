package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// successorAnnotation names the static pod that has taken a mirror pod's place.
const successorAnnotation = "kubetend.io/successor"

// RefreshMirror annotates a mirror pod in kube-system that does not belong to the static pod with
// this UID, so that kubelet replaces it now. kubelet normally does so when it starts the new pod,
// but if the API is down at that moment, it retries only a minute later.
func RefreshMirror(ctx context.Context, client API, name, uid string) error {
	pods := client.CoreV1().Pods(metav1.NamespaceSystem)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{ResourceVersion: cached})
	if err == nil && pod.Annotations[corev1.MirrorPodAnnotationKey] != uid && pod.Annotations[successorAnnotation] != uid {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, successorAnnotation, uid)
		_, err = pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	}
	// Invalid means that the pod's UID has changed: kubelet has replaced the pod already.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		return fmt.Errorf("refresh the mirror pod %s: %w", name, err)
	}
	return nil
}
