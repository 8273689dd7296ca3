//go:build lab

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/guest"
)

type host struct {
	*lab.Host
	address netip.Addr
}

func hostsOf(l *lab.Lab) (hosts []host, err error) {
	for _, h := range l.Hosts() {
		address, err := h.Address()
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, host{h, address})
	}
	return hosts, nil
}

// onEach works on hosts side by side.
func onEach(ctx context.Context, hosts []host, work func(context.Context, host) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, h := range hosts {
		group.Go(func() error { return work(ctx, h) })
	}
	return group.Wait()
}

func (h host) run(ctx context.Context, args ...string) error {
	_, err := h.output(ctx, args...)
	return err
}

// output returns the standard output of a command that has to succeed.
func (h host) output(ctx context.Context, args ...string) (string, error) {
	// Unlike pipes, files need no reader, and may stay open in what the command leaves running.
	var streams [3]*os.File
	for i := range streams {
		fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC)
		if err != nil {
			return "", fmt.Errorf("create a file in memory: %w", err)
		}
		streams[i] = os.NewFile(uintptr(fd), "stream")
		defer streams[i].Close()
	}
	status, err := h.Exec(ctx, guest.Command{Args: args, Stdin: streams[0], Stdout: streams[1], Stderr: streams[2]})
	if err == nil && status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	stdout, errOut := io.ReadAll(io.NewSectionReader(streams[1], 0, math.MaxInt64))
	stderr, errErr := io.ReadAll(io.NewSectionReader(streams[2], 0, math.MaxInt64))
	if err := errors.Join(err, errOut, errErr); err != nil {
		return "", fmt.Errorf("%s: %.80s: %w\n%s%s", h.Name, strings.Join(args, " "), err, stdout, stderr)
	}
	return string(stdout), nil
}

// sync flushes the host's disk and no other.
func (h host) sync(ctx context.Context) error { return h.run(ctx, "sync", "--file-system", "/") }

func (h host) readFile(ctx context.Context, name string) ([]byte, error) {
	root, err := h.Root(ctx)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(root, name))
}

// writeFile keeps the host's absolute links from leading to the machine's files.
func (h host) writeFile(ctx context.Context, name, content string, mode os.FileMode) error {
	dir, err := h.Root(ctx)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return root.WriteFile(strings.TrimPrefix(name, "/"), []byte(content), mode)
}

func bundleOf(version string) string {
	if version == release.NewestKubernetes {
		version = lab.Default
	}
	return "/srv/bundles/" + version + ".tar"
}
