package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// noticeWithin is twice the interval at which kubelet polls the runtime.
const noticeWithin = 2 * time.Second

// RemoveDead removes a dead container and those before it, so that kubelet has no
// failure to back off from.
func (c *Client) RemoveDead(ctx context.Context, dead Container) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("remove the dead %s: %w", dead.Name, err)
		}
	}()
	resp, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: dead.ID})
	if err != nil {
		return err
	}
	runs, err := c.runsOf(ctx, dead)
	for _, run := range runs {
		if run.Exited && !run.Created.After(dead.Created) {
			_, errRemove := c.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: run.ID})
			err = errors.Join(err, errRemove)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(dropLogsBefore(resp.GetStatus().GetLogPath()), c.forceRestart(ctx, dead))
}

// runsOf lists the containers that have the same place in the same pod.
func (c *Client) runsOf(ctx context.Context, one Container) ([]Container, error) {
	all, err := c.Containers(ctx, one.PodNamespace)
	return slices.DeleteFunc(all, func(other Container) bool { return other.PodUID != one.PodUID || other.Name != one.Name }), err
}

// forceRestart stops the sandbox unless kubelet starts the next container by itself.
// A kubelet that is backing off ignores a removed container, but not a stopped sandbox.
func (c *Client) forceRestart(ctx context.Context, dead Container) error {
	none := await(ctx, noticeWithin, func(ctx context.Context) error {
		runs, err := c.runsOf(ctx, dead)
		if len(runs) == 0 {
			return errors.Join(err, errors.New("no container has followed it"))
		}
		return nil
	})
	if none == nil {
		return nil
	}
	_, err := c.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: dead.SandboxID})
	return err
}

// dropLogsBefore deletes the logs of a container's earlier runs, which kubelet
// would do only if it removed those itself. It names each after its run, as in 3.log.
func dropLogsBefore(path string) error {
	number := func(name string) (int, error) {
		text, _, _ := strings.Cut(name, ".log")
		return strconv.Atoi(text)
	}
	last, unnumbered := number(filepath.Base(path))
	if unnumbered != nil {
		return nil //nolint:nilerr // kubelet has not written this log.
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		if n, unnumbered := number(entry.Name()); unnumbered == nil && n < last {
			err = errors.Join(err, ignoreMissing(os.Remove(filepath.Join(filepath.Dir(path), entry.Name()))))
		}
	}
	return ignoreMissing(err)
}
