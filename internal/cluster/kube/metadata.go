package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"
)

// ownedAnnotation lists on the Node what kubetend put there. Field ownership
// cannot do this, as the API treats all taints as one value.
const ownedAnnotation = "kubetend.io/owned"

// Metadata is what the config puts on a Node.
type Metadata struct {
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
}

// owned names labels, annotations and taints by their keys.
type owned struct {
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Taints      []string `json:"taints,omitempty"`
}

// SetMetadata gives the Node the wanted labels, annotations and taints, and removes those from an
// earlier call that are no longer wanted. It leaves all others alone, and writes only if something
// differs.
func SetMetadata(ctx context.Context, client API, name string, want Metadata) error {
	return ChangeNode(ctx, client, name, want.ApplyTo)
}

// ChangeNode changes a Node by compare-and-swap. It writes only if something differs.
func ChangeNode(ctx context.Context, client API, name string, change func(*corev1.Node) error) error {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		before, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		after := before.DeepCopy()
		if err := change(after); err != nil || equality.Semantic.DeepEqual(before, after) {
			return err
		}
		patch, err := guardedPatch(before, after)
		if err != nil {
			return err
		}
		_, err = client.CoreV1().Nodes().Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
		return err
	})
	if err != nil {
		return fmt.Errorf("change Node %s: %w", name, err)
	}
	return nil
}

// ApplyTo is SetMetadata for a Node in memory.
func (m Metadata) ApplyTo(node *corev1.Node) error {
	var old owned
	// If someone has mangled the list, nothing is known to be ours, and so nothing is removed.
	_ = json.Unmarshal([]byte(node.Annotations[ownedAnnotation]), &old)
	now := owned{Labels: slices.Sorted(maps.Keys(m.Labels)), Annotations: slices.Sorted(maps.Keys(m.Annotations))}

	node.Labels = replace(node.Labels, old.Labels, m.Labels)
	node.Annotations = replace(node.Annotations, old.Annotations, m.Annotations)

	for _, taint := range m.Taints {
		now.Taints = append(now.Taints, taintKey(taint))
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return slices.Contains(old.Taints, taintKey(t)) && !slices.Contains(now.Taints, taintKey(t))
	})

	list, err := json.Marshal(now)
	node.Annotations[ownedAnnotation] = string(list)
	return err
}

func taintKey(t corev1.Taint) string { return t.Key + ":" + string(t.Effect) }

func replace(current map[string]string, old []string, want map[string]string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, current)
	for _, key := range old {
		delete(result, key)
	}
	maps.Copy(result, want)
	return result
}

// FieldManager is the name under which kubetend writes objects.
const FieldManager = "kubetend"

// guardedPatch returns a patch from before to after that the server refuses if
// the object has changed meanwhile. Unlike an update, it keeps fields that this
// client is too old to know.
func guardedPatch(before, after metav1.Object) ([]byte, error) {
	before.SetResourceVersion("")
	from, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(from, to, after)
}
