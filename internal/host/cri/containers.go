package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/base/logfile"
)

// The labels that a kubelet puts on its sandboxes and containers.
const (
	podNamespaceLabel = "io.kubernetes.pod.namespace"
	podUIDLabel       = "io.kubernetes.pod.uid"
)

// outputLines is how much of a log's end is read. A component may follow a
// flag error with hundreds of lines of usage text.
const outputLines = 2000

// Container is one attempt to run one of a pod's containers.
type Container struct {
	ID, Name                      string
	PodName, PodNamespace, PodUID string
	SandboxID                     string
	PodAnnotations                map[string]string
	Running, Exited               bool
	Created                       time.Time
}

// Containers lists the containers of one Kubernetes namespace, newest first.
func (c *Client) Containers(ctx context.Context, namespace string) ([]Container, error) {
	selector := map[string]string{podNamespaceLabel: namespace}
	// Containers first: a sandbox is older than its containers, so none is missed.
	listed, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{LabelSelector: selector},
	})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	sandboxes, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{LabelSelector: selector},
	})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	pods := make(map[string]*runtimeapi.PodSandbox)
	for _, pod := range sandboxes.GetItems() {
		pods[pod.GetId()] = pod
	}

	var containers []Container
	for _, container := range listed.GetContainers() {
		pod, ok := pods[container.GetPodSandboxId()]
		if !ok {
			continue // removed between the two calls
		}
		containers = append(containers, Container{
			ID:             container.GetId(),
			Name:           container.GetMetadata().GetName(),
			PodName:        pod.GetMetadata().GetName(),
			PodNamespace:   pod.GetMetadata().GetNamespace(),
			PodUID:         pod.GetMetadata().GetUid(),
			SandboxID:      pod.GetId(),
			PodAnnotations: pod.GetAnnotations(),
			Running:        container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING,
			Exited:         container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED,
			Created:        fromNanos(container.GetCreatedAt()),
		})
	}
	slices.SortFunc(containers, func(a, b Container) int { return b.Created.Compare(a.Created) })
	return containers, nil
}

// Death is how a container ended.
type Death struct {
	// Started is zero if the container's program never ran.
	Started, Finished time.Time
	ExitCode          int
	// Message is the runtime's own account, such as OOMKilled.
	Message string
	// Output is the end of what the program printed.
	Output string
}

// Death tells how the container with this ID ended.
func (c *Client) Death(ctx context.Context, id string) (Death, error) {
	resp, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err != nil {
		return Death{}, fmt.Errorf("inspect container %s: %w", id, err)
	}
	status := resp.GetStatus()
	log, err := logfile.Tail(status.GetLogPath(), outputLines)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Death{}, fmt.Errorf("read the log of container %s: %w", id, err)
	}
	message := status.GetMessage()
	if reason := status.GetReason(); message == "" && reason != "Error" && reason != "Completed" {
		message = reason // those two only repeat the exit code
	}
	return Death{
		Started:  fromNanos(status.GetStartedAt()),
		Finished: fromNanos(status.GetFinishedAt()),
		ExitCode: int(status.GetExitCode()),
		Message:  message,
		Output:   plainLog(log),
	}, nil
}

// plainLog turns CRI log records, "TIME STREAM TAG TEXT", back into what was
// printed. It drops other lines, such as the zeros that a power cut leaves.
func plainLog(log string) string {
	var text strings.Builder
	for line := range strings.Lines(log) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
		if len(fields) < 4 || fields[1] != "stdout" && fields[1] != "stderr" {
			continue
		}
		text.WriteString(fields[3])
		if partial := strings.HasPrefix(fields[2], "P"); !partial {
			text.WriteByte('\n')
		}
	}
	return text.String()
}

func fromNanos(nanos int64) time.Time {
	if nanos <= 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
