package catalog

import (
	"context"
	"errors"
	"strings"

	"github.com/kubetend/kubetend/internal/addon/live"
)

type kubeVirt struct{ NoCare }

// Sweep takes virt-handler's many labels and annotations off the Nodes.
func (kubeVirt) Sweep(ctx context.Context, s *live.Session, uninstalled bool) error {
	if !uninstalled {
		return nil
	}
	theirs := func(all map[string]string) live.Fields {
		gone := live.Fields{}
		for key := range all {
			if domain, _, _ := strings.Cut(key, "/"); strings.HasSuffix("."+domain, ".kubevirt.io") {
				gone[key] = nil
			}
		}
		return gone
	}
	nodes, err := listNodes(ctx, s)
	for _, node := range nodes {
		if labels, annotations := theirs(node.GetLabels()), theirs(node.GetAnnotations()); len(labels)+len(annotations) > 0 {
			err = errors.Join(err, s.Patch(ctx, node, live.Fields{"metadata": live.Fields{"labels": labels, "annotations": annotations}}))
		}
	}
	return err
}
