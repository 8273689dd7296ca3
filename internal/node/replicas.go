package node

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/addon/longhorn"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// setAsideReplicas finds the volumes' data that a cluster from an earlier time
// does not know of. Longhorn would count it as used space for ever.
func (w *work) setAsideReplicas(ctx context.Context, progress operation.Progress) error {
	if !w.store.Get().Rewound {
		return nil
	}
	err := w.retrying(ctx, progress, func(api *kube.Connection) error {
		moved, err := longhorn.SetAsideUnknown(ctx, api.Objects, w.site.Config.Name, longhorn.Disks(w.site.Config), filepath.Base(w.asideDir()))
		if moved != nil {
			w.warn(fmt.Sprintf("the cluster does not know of %d of Longhorn's replicas on this node; they are kept in %s", len(moved), strings.Join(moved, ", ")))
		}
		return err
	})
	if err != nil {
		// It is tried again at the next start, and is no reason to keep the node down.
		w.warn("Longhorn's replicas have not been compared with the cluster: " + err.Error())
		return ctx.Err()
	}
	return w.store.Update(func(s *state.State) { s.Rewound = false })
}
