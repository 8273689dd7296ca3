package distro

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

const kubeletDir = "/var/lib/kubelet"

// KubeletState lists the files that tie kubelet's folder to one node.
func KubeletState() []string {
	return []string{kubeletDir + "/cpu_manager_state", kubeletDir + "/memory_manager_state"}
}

// SetAsidePods detaches what an earlier kubelet has left mounted, without touching
// the data behind it, and moves the rest of its pods' files into dir.
func SetAsidePods(dir string) error {
	paths := []string{kubeletDir + "/pods", kubeletDir + "/plugins", kubeletDir + "/plugins_registry"}
	for _, path := range paths {
		if err := host.Unmount(path); err != nil {
			return err
		}
	}
	return SetAside(slices.DeleteFunc(paths, func(path string) bool {
		entries, _ := os.ReadDir(path) // A missing folder counts as empty.
		return len(entries) == 0
	}), dir)
}

// SetAside moves files into dir, under their full paths.
func SetAside(paths []string, dir string) error {
	for _, path := range paths {
		if err := host.MoveAside(path, filepath.Join(dir, path)); err != nil {
			return err
		}
	}
	return nil
}

// PutBack undoes SetAside. It leaves what is in place already.
func PutBack(paths []string, dir string) error {
	for _, path := range paths {
		if host.Exists(path) {
			continue
		}
		if err := host.MoveAside(filepath.Join(dir, path), path); err != nil {
			return err
		}
	}
	return nil
}

// ForgetPulls deletes kubelet's records of who pulled which image, for a kubelet that does not
// verify pulls. A power cut can leave recent records empty, and kubelet then insists on pulling
// again.
func ForgetPulls() error { return os.RemoveAll(filepath.Join(kubeletDir, "image_manager")) }

// RemoveKubelet deletes what kubelet and kube-proxy have made. It deletes only known names, because
// operators keep their own files in the same folders.
func RemoveKubelet(ctx context.Context) error {
	paths := []string{"/var/log/pods", "/var/log/containers"}
	for _, name := range []string{
		"pods", "plugins", "plugins_registry", "device-plugins", "pod-resources", "pods-api", "checkpoints", "image_manager",
		"actuated_pods_state", "allocated_pods_state", "dra_manager_state", "dra_health_state", "graceful_node_shutdown_state",
		"kubeadm-flags.env", "instance-config.yaml",
	} {
		paths = append(paths, filepath.Join(kubeletDir, name))
	}
	// kubelet's temporary checkpoint files do not include the checkpoint's name.
	errs := []error{podnet.RemoveProxyRules(ctx), RemoveTrees(paths...), durable.RemoveDrafts(kubeletDir, "")}
	const volumePlugins = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	for _, dir := range []string{kubeletDir, volumePlugins, filepath.Dir(volumePlugins), "/usr/libexec/kubernetes/kubelet-plugins", "/usr/libexec/kubernetes"} {
		errs = append(errs, durable.RemoveIfEmpty(dir))
	}
	return errors.Join(errs...)
}

// RemoveTrees unmounts everything below the paths and deletes them. It does not delete through a
// mount that remains.
func RemoveTrees(paths ...string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, host.Unmount(path), host.RemoveTree(path))
	}
	return err
}
