package cri

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// HasImage reports whether a name stands for the image whose config has this digest.
func (c *Client) HasImage(ctx context.Context, name, digest string) (bool, error) {
	id, err := c.imageID(ctx, name)
	// CRI-O leaves out the algorithm.
	return id != "" && strings.HasSuffix(digest, id), err
}

// PID returns the first process of a running container.
func (c *Client) PID(ctx context.Context, id string) (int, error) {
	resp, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return 0, fmt.Errorf("look up container %.12s: %w", id, err)
	}
	var info struct {
		PID int `json:"pid"`
	}
	if json.Unmarshal([]byte(resp.GetInfo()["info"]), &info) != nil || info.PID <= 1 {
		return 0, fmt.Errorf("%s names no process of container %.12s", c.target.Kind, id)
	}
	return info.PID, nil
}
