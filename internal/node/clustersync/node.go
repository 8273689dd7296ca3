package clustersync

import (
	"cmp"
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/node/status"
)

// nodeKeeper keeps this node's Node object in line with its config and role.
type nodeKeeper struct {
	drain *cluster.Drain // of a tie-breaker, while pods are left
	// returning has the controllers whose pods have been evicted, by UID.
	returning map[types.UID]eviction
}

func (k *nodeKeeper) reconcile(ctx context.Context, r round) (time.Duration, error) {
	cfg := r.Node.Config
	own, found := r.view.Node(cfg.Name)
	switch {
	case !found:
	case !cfg.Role.Votes():
		r.Status.NoteError(status.AboutVersion, cluster.CheckSkew(cfg.Version, r.view.Version, false))
		if r.Status.Noted(status.AboutMetadata) {
			return 0, r.SetMetadata(ctx, r.api)
		}
	// While an operation is under way, this config may be the old one.
	case (own.Instance != r.Node.Cluster.Instance || own.Role != cfg.Role && own.Role != config.TieBreaker) && r.state.Operation.Name == "":
		return busyInterval, r.SetMetadata(ctx, r.api)
	case cfg.Role == config.TieBreaker:
		// A pod that names the node, or tolerates its cordon, can arrive at any time.
		if err := k.empty(ctx, r, own); err != nil {
			return busyInterval, err
		}
		return 2 * idleInterval, nil
	}
	return 0, nil
}

func (k *nodeKeeper) empty(ctx context.Context, r round, own cluster.Node) error {
	err := cluster.Cordon(ctx, r.api, own.Name)
	if err == nil {
		k.drain = cmp.Or(k.drain, &cluster.Drain{Notice: r.Status.Notice, Spares: k.spares})
		err = k.drain.Step(ctx, r.api, own)
	}
	if err == nil {
		k.drain = nil
	}
	return err
}

// eviction is when a controller's pod was last evicted, and how long its next one may stay.
type eviction struct {
	at    time.Time
	pause time.Duration
}

// spares backs off from a controller that puts its pod back, which would otherwise never get to work.
func (k *nodeKeeper) spares(pod *corev1.Pod) bool {
	const shortest, longest = 5 * time.Minute, 24 * time.Hour
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return false
	}
	maps.DeleteFunc(k.returning, func(_ types.UID, e eviction) bool { return time.Since(e.at) > 2*longest })
	last := k.returning[owner.UID]
	// The pods that a controller had there together go together.
	if pod.CreationTimestamp.Time.Before(last.at.Truncate(time.Second)) {
		return false
	} else if time.Since(last.at) < last.pause {
		return true
	}
	if k.returning == nil {
		k.returning = map[types.UID]eviction{}
	}
	k.returning[owner.UID] = eviction{time.Now(), min(max(4*last.pause, shortest), longest)}
	return false
}
