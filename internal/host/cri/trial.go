package cri

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Version returns the runtime's own, without a leading v.
func (c *Client) Version(ctx context.Context) (string, error) {
	resp, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", c.target.Kind, err)
	}
	return strings.TrimPrefix(resp.GetRuntimeVersion(), "v"), nil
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
