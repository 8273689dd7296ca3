package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// evict requests a pod's eviction, which the server refuses if a disruption budget forbids it.
func evict(ctx context.Context, api kube.API, pod *corev1.Pod) error {
	return api.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
}

func podsOn(ctx context.Context, api kube.API, name string) ([]corev1.Pod, error) {
	pods, err := api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return nil, fmt.Errorf("list the pods of %s: %w", name, err)
	}
	return pods.Items, nil
}

// staysOn reports whether a pod would return to the node if evicted: a static pod, or a DaemonSet's.
func staysOn(ctx context.Context, api kube.API, pod *corev1.Pod) (bool, error) {
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
		return true, nil
	}
	owner := metav1.GetControllerOf(pod)
	if ended(pod) || owner == nil || owner.APIVersion != "apps/v1" || owner.Kind != "DaemonSet" {
		return false, nil
	}
	_, err := api.AppsV1().DaemonSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if ignoreNotFound(err) != nil {
		return false, fmt.Errorf("read the DaemonSet of pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return err == nil, nil
}

// Drain evicts the pods that are on a cordoned Node when the drain begins, within their disruption
// budgets. It ignores pods that arrive later, as they have bypassed the cordon.
type Drain struct {
	// Returning means that the node is only restarting. Pods that could not run elsewhere, or would lose
	// data by moving, are then left running.
	Returning bool
	Notice    func(message string)
	// Spares, if set, is asked once about each pod that would be evicted.
	Spares func(*corev1.Pod) bool

	chosen    map[types.UID]bool
	described bool
}

// Step tries the evictions without waiting. It returns nil once the pods are gone, and until then an
// error that lists the remaining pods.
func (d *Drain) Step(ctx context.Context, api kube.API, n Node) error {
	pods, err := podsOn(ctx, api, n.Name)
	if err == nil && d.chosen == nil {
		d.chosen, err = d.choose(ctx, api, n.Name, pods)
	}
	if err != nil {
		return err
	}
	var left []string
	for _, pod := range pods {
		if !d.chosen[pod.UID] {
			continue
		}
		name := pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp == nil {
			if err := ignoreNotFound(evict(ctx, api, &pod)); err != nil {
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

func (d *Drain) choose(ctx context.Context, api kube.API, node string, pods []corev1.Pod) (chosen map[types.UID]bool, err error) {
	var elsewhere *room
	if d.Returning {
		if elsewhere, err = findRoom(ctx, api, node); err != nil {
			return nil, err
		}
	}
	var staying, leaving []*corev1.Pod
	for _, pod := range pods {
		stays, err := staysOn(ctx, api, &pod)
		why := lossOf(&pod)
		if err == nil && d.Returning && !stays && !ended(&pod) && why == "" {
			why, err = elsewhere.place(ctx, api, &pod)
		}
		switch {
		case err != nil:
			return nil, err
		case d.Returning && ended(&pod):
		case stays, d.Spares != nil && d.Spares(&pod):
			staying = append(staying, &pod)
		case d.Returning && why != "":
			staying = append(staying, &pod)
			d.tell(&pod, why)
		default:
			leaving = append(leaving, &pod)
			d.tell(&pod, why)
		}
	}
	// A pod that shares a claim with a pod that stays must stay too, as the volume remains attached here.
	for i := 0; d.Returning && i < len(staying); i++ {
		leaving = slices.DeleteFunc(leaving, func(pod *corev1.Pod) bool {
			shares := sharesClaim(pod, staying[i])
			if shares {
				staying = append(staying, pod)
				d.tell(pod, "it shares a claim with "+staying[i].Name)
			}
			return shares
		})
	}
	chosen = map[types.UID]bool{}
	for _, pod := range leaving {
		chosen[pod.UID] = true
	}
	return chosen, nil
}

// tell sends a notice about a pod that stays, or that loses something by being evicted.
func (d *Drain) tell(pod *corev1.Pod, why string) {
	switch {
	case why == "" || ended(pod):
	case d.Returning:
		d.Notice(fmt.Sprintf("the pod %s/%s keeps running on %s, as %s", pod.Namespace, pod.Name, pod.Spec.NodeName, why))
	default:
		d.Notice(fmt.Sprintf("the pod %s/%s has to leave %s, although %s", pod.Namespace, pod.Name, pod.Spec.NodeName, why))
	}
}

// Describe sends the drain's notices on a worker, whose pods a control plane evicts. It reports,
// once, the pods that will lose something when the node leaves, or that a restart has left running.
func (d *Drain) Describe(ctx context.Context, api kube.API, node string) error {
	if d.described {
		return nil
	}
	pods, err := podsOn(ctx, api, node)
	for _, pod := range pods {
		why, owner := lossOf(&pod), metav1.GetControllerOf(&pod)
		if d.Returning {
			why = cmp.Or(why, "no other node can take it")
		}
		if owner == nil || owner.Kind != "DaemonSet" && owner.Kind != "Node" {
			d.tell(&pod, why)
		}
	}
	d.described = err == nil
	return err
}

func sharesClaim(a, b *corev1.Pod) bool {
	return a.Namespace == b.Namespace && slices.ContainsFunc(a.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && slices.ContainsFunc(b.Spec.Volumes, func(other corev1.Volume) bool {
			return other.PersistentVolumeClaim != nil && other.PersistentVolumeClaim.ClaimName == v.PersistentVolumeClaim.ClaimName
		})
	})
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// lossOf says what an eviction would destroy or leave behind, or returns "".
func lossOf(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
		return "no controller would replace it"
	case owner.Kind == "Job":
		return "its Job would count that as a failure"
	case slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return c.ImagePullPolicy == corev1.PullNever }):
		return "its image is never pulled, and may be on no other node"
	}
	for _, v := range pod.Spec.Volumes {
		if v.EmptyDir != nil || v.HostPath != nil || v.Ephemeral != nil {
			return "its volume " + v.Name + " would not go with it"
		}
	}
	return ""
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
