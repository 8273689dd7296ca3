package cri

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// shortRun is longer than a program lasts whose files are damaged.
const shortRun = 10 * time.Second

// NeverStarted returns the images of containers that have failed soon after their start.
// It passes over those in known, and returns all exited ones to be known next time.
func (c *Client) NeverStarted(ctx context.Context, known map[string]bool) (images []string, exited map[string]bool, err error) {
	listed, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_EXITED}},
	})
	if err != nil {
		return nil, known, fmt.Errorf("list containers: %w", err)
	}
	exited = map[string]bool{}
	for _, container := range listed.GetContainers() {
		if exited[container.GetId()] = true; known[container.GetId()] {
			continue
		}
		// One that has just been removed has no status.
		resp, _ := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.GetId()})
		if s := resp.GetStatus(); s.GetExitCode() != 0 && (s.GetStartedAt() <= 0 || time.Duration(s.GetFinishedAt()-s.GetStartedAt()) < shortRun) {
			images = append(images, s.GetImage().GetImage())
		}
	}
	return images, exited, nil
}

// CompareImage lists the files of an unpacked image that differ from its layers, and with mend puts them right.
func (c *Client) CompareImage(ctx context.Context, name string, mend bool) ([]string, error) {
	live, err := c.liveConfig(ctx)
	if err != nil {
		return nil, err
	}
	store, err := c.openStore(ctx, live)
	if err != nil {
		return nil, err
	}
	return store.Compare(ctx, name, mend)
}

// Lacking lists the images that [Client.EnsureImages] would have to bring.
func (c *Client) Lacking(ctx context.Context, want Images) ([]string, error) {
	live, err := c.liveConfig(ctx)
	if err != nil {
		return nil, err
	}
	names, err := normalize(slices.Concat([]string{live.SandboxImage}, want.Required, want.Archived)...)
	if err != nil {
		return nil, err
	}
	return c.Missing(ctx, names)
}

// Wake lets the process that listens on the runtime's socket go on, if a signal has stopped it.
func (r Runtime) Wake() error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var peer *unix.Ucred
	if err = unix.Connect(fd, &unix.SockaddrUnix{Name: r.socket()}); err == nil {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	}
	// One in another PID namespace has no number here.
	if err == nil && peer.Pid > 0 {
		err = unix.Kill(int(peer.Pid), unix.SIGCONT)
	}
	if err != nil {
		return fmt.Errorf("wake the process at %s: %w", r.Endpoint, err)
	}
	return nil
}
