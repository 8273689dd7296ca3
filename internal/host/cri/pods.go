package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RemovePods stops and removes every pod that a kubelet made, and no other.
// kubelet must not be running.
//
// A runtime keeps the record of a pod whose network plugin fails. Such a pod is
// left stopped, without containers or a network, for the next kubelet to remove.
func (c *Client) RemovePods(ctx context.Context) error {
	resp, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	errs := make([]error, len(resp.GetItems()))
	var wg sync.WaitGroup
	for i, pod := range resp.GetItems() {
		if pod.GetLabels()[podUIDLabel] == "" {
			continue
		}
		wg.Go(func() {
			if err := c.removePod(ctx, pod.GetId()); err != nil {
				errs[i] = fmt.Errorf("remove pod %s/%s: %w", pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// RemoveSystemPods removes the pods in kube-system whose names have a prefix, for kubelet to make anew.
func (c *Client) RemoveSystemPods(ctx context.Context, prefix string) error {
	resp, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{LabelSelector: map[string]string{podNamespaceLabel: "kube-system"}},
	})
	for _, pod := range resp.GetItems() {
		if strings.HasPrefix(pod.GetMetadata().GetName(), prefix) {
			err = errors.Join(err, c.removePod(ctx, pod.GetId()))
		}
	}
	return err
}

// EndPods gives the containers of some pods in kube-system time to exit, and then
// removes them, which also ends kubelet's back-off. kubelet must not be running.
// The last name goes first: an API server does not end without its etcd.
func (c *Client) EndPods(ctx context.Context, names []string) error {
	containers, err := c.Containers(ctx, "kube-system")
	for _, name := range slices.Backward(names) {
		for _, container := range containers {
			if container.PodName == name {
				err = errors.Join(err, c.endContainer(ctx, container))
			}
		}
	}
	return err
}

func (c *Client) endContainer(ctx context.Context, container Container) error {
	const graceSeconds = 10
	_, err := c.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.ID, Timeout: graceSeconds})
	if err == nil {
		_, err = c.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.ID})
	}
	if err != nil {
		return fmt.Errorf("end %s: %w", container.PodName, err)
	}
	return nil
}

func (c *Client) removePod(ctx context.Context, id string) error {
	if _, refusal := c.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}); refusal != nil {
		if err := c.dismantle(ctx, id); err != nil {
			return errors.Join(refusal, err)
		}
		return nil
	}
	_, err := c.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}

// dismantle takes apart a pod that the runtime could not finish stopping.
func (c *Client) dismantle(ctx context.Context, id string) error {
	listed, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{PodSandboxId: id},
	})
	if err != nil {
		return err
	}
	for _, container := range listed.GetContainers() {
		if _, err := c.runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()}); err != nil {
			return err
		}
	}

	resp, err := c.runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id, Verbose: true})
	if err != nil {
		return err
	}
	if resp.GetStatus().GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
		return errors.New("its sandbox is still running")
	}
	var info struct {
		Spec specs.Spec `json:"runtimeSpec"`
	}
	if err := json.Unmarshal([]byte(resp.GetInfo()["info"]), &info); err != nil {
		return fmt.Errorf("read the pod's description: %w", err)
	}
	path := ownNetwork(info.Spec)
	if path == "" {
		return nil
	}
	return removeNetwork(path)
}

// ownNetwork returns the file that holds a pod's network namespace open, or ""
// for a pod on the host's network.
func ownNetwork(spec specs.Spec) string {
	if spec.Linux == nil {
		return ""
	}
	for _, ns := range spec.Linux.Namespaces {
		if ns.Type == specs.NetworkNamespace && filepath.Base(filepath.Dir(ns.Path)) == "netns" {
			return ns.Path
		}
	}
	return ""
}
