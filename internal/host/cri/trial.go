package cri

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

// Version returns the runtime's own, without a leading v.
func (c *Client) Version(ctx context.Context) (string, error) {
	resp, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", c.target.Kind, err)
	}
	return strings.TrimPrefix(resp.GetRuntimeVersion(), "v"), nil
}

// Sandboxes returns the IDs of all sandboxes, and whether each runs.
func (c *Client) Sandboxes(ctx context.Context) (map[string]bool, error) {
	resp, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	runs := map[string]bool{}
	for _, pod := range resp.GetItems() {
		runs[pod.GetId()] = pod.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return runs, nil
}

// StopSandbox ends a sandbox and its containers.
func (c *Client) StopSandbox(ctx context.Context, id string) error {
	_, err := c.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	return err
}

// Stamp returns a text that changes when the runtime restarts, and with the programs and the CNI
// configs that it needs for a new sandbox.
func (r Runtime) Stamp(network podnet.Dirs) string {
	paths := []string{r.socket()}
	for _, pattern := range []string{network.ConfDir + "/*", network.BinDir + "/*", layout.ArtifactDir + "/runtime/*/bin/*"} {
		found, _ := filepath.Glob(pattern) // The patterns are valid.
		paths = append(paths, found...)
	}
	for _, name := range []string{"runc", "crun", "conmon", "containerd-shim-runc-v2"} {
		path, _ := host.Program(name)
		paths = append(paths, path)
	}
	var stamp strings.Builder
	for _, path := range paths {
		fmt.Fprintln(&stamp, path, durable.Changed(path))
	}
	return stamp.String()
}

// TrySandbox starts an empty pod and removes it, which takes the shim, runc and, unless the
// pod is on the host's network, the CNI plugins. kubelet removes one that is left behind.
func (c *Client) TrySandbox(ctx context.Context, cgroupDriver string, hostNetwork bool) error {
	linux := &runtimeapi.LinuxPodSandboxConfig{
		CgroupParent:    "/kubepods",
		SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{}},
	}
	if cgroupDriver == "systemd" {
		linux.CgroupParent += ".slice"
	}
	if hostNetwork {
		linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	}
	metadata := &runtimeapi.PodSandboxMetadata{Namespace: "kube-system", Name: "kubetend-trial", Uid: strings.ToLower(rand.Text())}
	resp, err := c.runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: metadata, Linux: linux}})
	if err != nil {
		return fmt.Errorf("start a pod: %w", err)
	}
	if err := c.removePod(ctx, resp.GetPodSandboxId()); err != nil && status.Code(err) != codes.NotFound {
		return fmt.Errorf("remove a pod: %w", err)
	}
	return nil
}
