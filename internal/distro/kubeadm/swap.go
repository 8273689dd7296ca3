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

// Swap implements [distro.Swapper]. A kubelet that meets a static pod while the one
// before it is still ending tries again only after ten seconds.
func (t tree) Swap(ctx context.Context, node distro.Node, running distro.Running) error {
	return t.installWith(node, func(path string, data []byte) error {
		if path == manifestOf(apiServer) && running.Child(kubelet).Running && !bytes.Equal(readTree(path)[path], data) {
			// A runtime that does not answer only costs those seconds.
			containers, _ := running.Runtime.Containers(ctx, systemNamespace)
			at := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Running && c.PodName == apiServer+"-"+node.Config.Name })
			if at >= 0 {
				return replaceAPIServer(containers[at].PodUID, data)
			}
		}
		return install(path, data)
	})
}

// replaceAPIServer has kubelet end the pod, and gives it the next once it is done
// with that. It does not give way, as that would leave the node without a manifest.
func replaceAPIServer(podUID string, manifest []byte) error {
	const worthWaiting, interval, workerLag = 10 * time.Second, 50 * time.Millisecond, 600 * time.Millisecond
	// A full disk has to show while the old one is still there.
	if err := install(nextAPIServer, manifest); err != nil {
		return err
	}
	if err := durable.Remove(manifestOf(apiServer)); err != nil {
		return err
	}
	for start := time.Now(); host.Exists(kubeletDir+"/pods/"+podUID) && time.Since(start) < worthWaiting; {
		time.Sleep(interval)
	}
	// The pod's worker may hear of that two of its polls later, and shows no sign of it.
	time.Sleep(workerLag)
	return durable.Rename(nextAPIServer, manifestOf(apiServer))
}
