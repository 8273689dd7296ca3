package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

// Scrub removes the files that containerd writes without syncing and cannot
// read back after a power cut. Call it while the runtime is not running.
func (r Runtime) Scrub() error {
	if !r.Managed && !r.Embedded() || r.Kind != config.Containerd {
		return nil
	}
	return errors.Join(scrubUUID(r.folders().Root), scrubDownloads(r.folders().Root))
}

// scrubUUID removes an identity that makes containerd's introspection service fail.
func scrubUUID(root string) error {
	path := root + "/io.containerd.grpc.v1.introspection/uuid"
	data, err := os.ReadFile(path)
	if err != nil {
		return ignoreMissing(err)
	}
	if uuid.Validate(string(data)) == nil {
		return nil
	}
	return durable.Remove(path)
}

// scrubDownloads removes unfinished downloads that have lost their name.
// containerd can neither resume nor collect them.
func scrubDownloads(root string) error {
	dir := root + "/io.containerd.content.v1.content/ingest"
	downloads, err := os.ReadDir(dir)
	if err != nil {
		return ignoreMissing(err)
	}
	for _, download := range downloads {
		path := filepath.Join(dir, download.Name())
		if info, err := os.Stat(filepath.Join(path, "ref")); err == nil && info.Size() > 0 {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return nil
}

// EndContainers ends those of an embedded runtime that has stopped, and keeps its images.
func (r Runtime) EndContainers() error {
	r.OwnsData = false
	return r.Remove()
}

// Remove deletes what a managed or embedded runtime leaves behind once it has stopped.
func (r Runtime) Remove() error {
	if !r.Managed && !r.Embedded() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), changeTimeout)
	defer cancel()
	if listening(ctx, r.Endpoint) {
		return fmt.Errorf("a runtime still listens at %s: stop it, then reset again", r.Endpoint)
	}

	dirs := []string{crioState}
	if r.Kind == config.Containerd {
		if err := endShims(ctx, r.socket()); err != nil {
			return err
		}
		if err := removeNamespaces(r.folders().State); err != nil {
			return err
		}
		dirs = []string{r.folders().State}
		if r.OwnsData {
			dirs = append(dirs, r.folders().Root)
		}
	}
	for _, dir := range append(dirs, configDir) {
		if err := host.Unmount(dir); err != nil {
			return err
		}
		if err := host.RemoveTree(dir); err != nil {
			return err
		}
	}
	return nil
}

// podNamespace matches the path of a pod's network namespace in its sandbox's spec.
var podNamespace = regexp.MustCompile(`"type":\s*"network",\s*"path":\s*"((?:/var)?/run/netns/cni-[0-9a-f-]+)"`)

// removeNamespaces removes those of pods that were not taken down through the
// runtime. Other runtimes' have the same names, so it goes by the sandboxes.
func removeNamespaces(state string) error {
	specs, err := filepath.Glob(state + "/io.containerd.runtime.v2.task/k8s.io/*/config.json")
	for _, spec := range specs {
		data, errRead := os.ReadFile(spec)
		if err = errors.Join(err, ignoreMissing(errRead)); podNamespace.Match(data) {
			err = errors.Join(err, removeNetwork(string(podNamespace.FindSubmatch(data)[1])))
		}
	}
	return err
}

// removeNetwork removes a pod's network namespace, and with it the pod's links.
func removeNetwork(path string) error {
	// EINVAL means not mounted.
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); ignoreMissing(err) != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return durable.Remove(path)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
