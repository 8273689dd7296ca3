package ops

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// This file decides what kubelet keeps from pods.

// reservation returns the one that fits the host.
func reservation(m *member.Member) distro.Reservation {
	// A disk that cannot be measured gets the threshold of a large one.
	disk, _ := m.Storage.DiskOf(layout.KubeletDir)
	imageDisk, _ := m.Storage.DiskOf(m.Runtime.Folder())
	return distro.Reserve(m.Node.Facts, disk.Size, imageDisk.Size, m.Node.Config.Role.Votes() && m.Driver.ControlPlanePods(m.Node) == nil)
}

// beginReserving has an existing node reserve from its next start on, if its pods would still fit.
// kubelet would otherwise reject some of them as it starts.
func beginReserving(ctx context.Context, r *Run) error {
	if st := r.Store.Get(); st.Reserves || !st.InCluster() || !r.MainRuns() {
		return nil
	}
	now, err := r.Inspected(ctx)
	if err != nil {
		return err
	}
	want := reservation(now)
	api, err := now.AnyAPI(ctx)
	if err != nil {
		return nil //nolint:nilerr // A restart may be meant to bring the API back. The next one asks again.
	}
	lacks, err := cluster.Shortage(ctx, api, now.Node.Config.Name, corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(want.MilliCPUs), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(want.Memory+distro.MemoryThreshold), resource.BinarySI),
	})
	// Pods without requests count by what they use.
	if facts := now.Node.Facts; lacks == "" && facts.PodMemory+want.Memory+distro.MemoryThreshold > facts.Memory && facts.PodMemory > 0 {
		lacks = corev1.ResourceMemory
	}
	switch {
	case err != nil:
		r.Status.Warn(err.Error())
	case lacks != "":
		r.Status.Warn("kubelet still reserves nothing for the node's own processes, because its pods take too much " + string(lacks))
	default:
		return r.Store.Update(func(s *state.State) { s.Reserves = true })
	}
	return ctx.Err()
}
