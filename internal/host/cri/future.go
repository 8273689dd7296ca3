package cri

import (
	"context"
	"errors"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RemoveFuturePods removes each of kubelet's dead pods that has a part made later
// than now, and counts them. kubelet takes the attempt with the latest date for the
// last, so after the clock has gone back it would not see the ones that it starts.
func (c *Client) RemoveFuturePods(ctx context.Context, now time.Time) (removed int, err error) {
	dead, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY}},
	})
	if err != nil {
		return 0, fmt.Errorf("list pods: %w", err)
	}
	containers, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return 0, fmt.Errorf("list containers: %w", err)
	}
	newest := map[string]int64{}
	for _, container := range containers.GetContainers() {
		pod := container.GetPodSandboxId()
		newest[pod] = max(newest[pod], container.GetCreatedAt())
	}
	for _, pod := range dead.GetItems() {
		if pod.GetLabels()[podUIDLabel] == "" || max(pod.GetCreatedAt(), newest[pod.GetId()]) <= now.UnixNano() {
			continue
		}
		if failure := c.removePod(ctx, pod.GetId()); failure != nil {
			err = errors.Join(err, fmt.Errorf("remove pod %s/%s: %w", pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), failure))
		} else {
			removed++
		}
	}
	return removed, err
}
