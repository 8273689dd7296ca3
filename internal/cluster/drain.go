package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"

	"github.com/kubetend/kubetend/internal/kube"
)

// Cordon keeps new pods off a Node.
func Cordon(ctx context.Context, api kubernetes.Interface, name string) error {
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedAnnotation, "")
		}
		return nil
	})
}

// Uncordon undoes Cordon. It leaves a cordon that someone else has set.
func Uncordon(ctx context.Context, api kubernetes.Interface, name string) error {
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		if _, ours := node.Annotations[cordonedAnnotation]; ours {
			node.Spec.Unschedulable = false
			delete(node.Annotations, cordonedAnnotation)
		}
		return nil
	})
}

func evictor(ctx context.Context, api kubernetes.Interface) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: api, Out: io.Discard, ErrOut: io.Discard,
		Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
	}
}

// Drain evicts a cordoned Node's pods, within their disruption budgets. It does
// not wait: it returns nil once they are gone, and until then what is left.
func Drain(ctx context.Context, api kubernetes.Interface, n Node) error {
	helper := evictor(ctx, api)
	pods, errs := helper.GetPodsForDeletion(n.Name)
	if errs != nil {
		return fmt.Errorf("list the pods of %s: %w", n.Name, errors.Join(errs...))
	}
	var left []string
	for _, pod := range pods.Pods() {
		name := pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp == nil {
			if err := ignoreNotFound(helper.EvictPod(pod, policyv1.SchemeGroupVersion)); err != nil {
				left = append(left, name+" ("+obstacle(err)+")")
				continue
			}
		}
		// Only its kubelet can report that a pod has ended.
		if n.Ready {
			left = append(left, name)
		}
	}
	if left == nil {
		return nil
	}
	slices.Sort(left)
	return Draining(fmt.Sprintf("pods left on %s: %d, such as %s", n.Name, len(left), strings.Join(left[:min(3, len(left))], ", ")))
}

// Draining describes a drain that is not done.
func Draining(message string) error {
	return failure(CodeDraining, message, "", "make room for them elsewhere, or relax their disruption budget")
}

func obstacle(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}
