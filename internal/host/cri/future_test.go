package cri

import (
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestOnlyKubeletsDeadPodsOfTheFutureAreRemoved(t *testing.T) {
	m := newPodMachine(t)
	run := func(name string) pod {
		return m.runPod(name, kubeletLabels("default", name), runtimeapi.NamespaceMode_NODE)
	}
	past, restarted := run("past"), run("restarted")
	now := time.Now()
	_, err := m.runContainer(restarted, "later")
	must(t, err)
	run("alive")
	for _, p := range []pod{past, restarted, run("future"), m.runPod("foreign", nil, runtimeapi.NamespaceMode_NODE)} {
		_, err := m.runtime.StopPodSandbox(m.ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.id})
		must(t, err)
	}

	removed, err := m.RemoveFuturePods(m.ctx, now)
	must(t, err)
	listed, err := m.runtime.ListPodSandbox(m.ctx, &runtimeapi.ListPodSandboxRequest{})
	must(t, err)
	var left []string
	for _, p := range listed.GetItems() {
		left = append(left, p.GetMetadata().GetName())
	}
	slices.Sort(left)
	if removed != 2 || strings.Join(left, " ") != "alive foreign past" {
		t.Errorf("removing %d has left %q", removed, left)
	}
}
