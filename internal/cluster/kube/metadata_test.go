package kube

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyWhatKubetendPutThereIsTakenAway(t *testing.T) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"theirs": "1"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "a", Effect: "NoExecute"}}},
	}
	for _, c := range []struct {
		config Metadata
		want   string
	}{
		{
			Metadata{Labels: map[string]string{"site": "north"}, Taints: []corev1.Taint{{Key: "a", Value: "1", Effect: "NoSchedule"}}},
			"map[site:north theirs:1] [a:NoExecute a=1:NoSchedule]",
		},
		{
			Metadata{Labels: map[string]string{"rack": "7"}, Taints: []corev1.Taint{{Key: "a", Value: "2", Effect: "NoSchedule"}}},
			"map[rack:7 theirs:1] [a:NoExecute a=2:NoSchedule]",
		},
		{Metadata{}, "map[theirs:1] [a:NoExecute]"},
	} {
		if err := c.config.ApplyTo(node); err != nil {
			t.Fatal(err)
		}
		var taints []string
		for _, taint := range node.Spec.Taints {
			taints = append(taints, taint.ToString())
		}
		if got := fmt.Sprint(node.Labels, taints); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestAStatusFromBeforeAPowerCutDoesNotCount(t *testing.T) {
	pod := &corev1.Pod{Status: corev1.PodStatus{
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "dns", ContainerID: "containerd://old"}},
	}}
	for running, want := range map[string]string{"old": "", "new": "container dns is not running"} {
		if got := whyUnready(pod, func(id string) bool { return id == running }); got != want {
			t.Errorf("with %s running: got %q, want %q", running, got, want)
		}
	}
}
