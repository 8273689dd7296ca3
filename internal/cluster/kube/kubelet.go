package kube

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// KubeletMayLabel applies the rule of the NodeRestriction admission plugin.
func KubeletMayLabel(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	within := func(domain string) bool {
		return hasPrefix && (prefix == domain || strings.HasSuffix(prefix, "."+domain))
	}
	return !within("kubernetes.io") && !within("k8s.io") || within("kubelet.kubernetes.io") || within("node.kubernetes.io") ||
		slices.Contains([]string{
			corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
			corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion, corev1.LabelInstanceType,
		}, key)
}

// ForKubelet leaves out the labels that a kubelet may not give its Node.
func (m Metadata) ForKubelet() Metadata {
	m.Labels = maps.Clone(m.Labels)
	maps.DeleteFunc(m.Labels, func(key, _ string) bool { return !KubeletMayLabel(key) })
	return m
}

// SetAsKubelet is SetMetadata with a kubelet's rights, which do not allow changing the taints of an
// existing Node. It returns the kubectl commands that an administrator would have to run for the
// rest.
func SetAsKubelet(ctx context.Context, client API, name string, want Metadata, isOwn func(*corev1.Node) bool) (left []string, err error) {
	err = ChangeNode(ctx, client, name, func(node *corev1.Node) error {
		if left = nil; !isOwn(node) {
			return errors.New("it belongs to another host now")
		}
		for _, key := range slices.Sorted(maps.Keys(want.Labels)) {
			if value, has := node.Labels[key]; !KubeletMayLabel(key) && (!has || value != want.Labels[key]) {
				left = append(left, "kubectl label --overwrite node "+name+" "+key+"="+want.Labels[key])
			}
		}
		var old owned
		// If someone has mangled the list, no taint is known to be ours.
		_ = json.Unmarshal([]byte(node.Annotations[ownedAnnotation]), &old)
		allowed := want.ForKubelet()
		allowed.Taints = nil
		for _, have := range node.Spec.Taints {
			wanted := slices.ContainsFunc(want.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&have) })
			if wanted || slices.Contains(old.Taints, taintKey(have)) {
				allowed.Taints = append(allowed.Taints, have)
				if !wanted {
					left = append(left, "kubectl taint node "+name+" "+taintKey(have)+"-")
				}
			}
		}
		for _, taint := range want.Taints {
			if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.ToString() == taint.ToString() }) {
				left = append(left, "kubectl taint --overwrite node "+name+" "+taint.ToString())
			}
		}
		return allowed.ApplyTo(node)
	})
	return left, err
}
