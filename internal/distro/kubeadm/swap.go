package kubeadm

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// nextAPIServer is hidden from kubelet by its dot.
const nextAPIServer = manifestDir + "/." + apiServer + ".next"

// Swap implements [distro.Swapper]. It waits for the old API server to stop, because a kubelet that
// sees a new static pod while the old one is stopping retries only after ten seconds.
func (t tree) Swap(ctx context.Context, node distro.Node, running distro.Running) error {
	return t.installWith(node, func(path string, data []byte) error {
		if path == manifestOf(apiServer) && running.Child(kubelet).Running && !bytes.Equal(readTree(path)[path], data) {
			// If the runtime does not answer, the only cost is that delay.
			containers, _ := running.Runtime.Containers(ctx, systemNamespace)
			at := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Running && c.PodName == apiServer+"-"+node.Config.Name })
			if at >= 0 {
				return replaceAPIServer(containers[at].PodUID, data)
			}
		}
		return install(path, data)
	})
}

// replaceAPIServer removes the manifest, waits until kubelet has stopped the pod, and installs the
// new manifest. It cannot be cancelled, as that would leave the node without a manifest.
func replaceAPIServer(podUID string, manifest []byte) error {
	const worthWaiting, interval, workerLag = 10 * time.Second, 50 * time.Millisecond, 600 * time.Millisecond
	// Write the new manifest first, so that a full disk fails while the old one is still in place.
	if err := install(nextAPIServer, manifest); err != nil {
		return err
	}
	if err := durable.Remove(manifestOf(apiServer)); err != nil {
		return err
	}
	for start := time.Now(); host.Exists(kubeletDir+"/pods/"+podUID) && time.Since(start) < worthWaiting; {
		time.Sleep(interval)
	}
	// kubelet's pod worker may notice up to two polls later, and gives no sign when it has.
	time.Sleep(workerLag)
	return durable.Rename(nextAPIServer, manifestOf(apiServer))
}
