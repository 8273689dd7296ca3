package clustersync

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/distro"
)

// proxyGuide tells the API proxy which servers take connections but cannot serve, as one that has lost
// its etcd does. The proxy cannot tell, as it never looks inside a connection.
type proxyGuide struct {
	unready []string
	// told is false until the proxy has this daemon's list.
	told bool
}

func (g *proxyGuide) reconcile(ctx context.Context, r round) (time.Duration, error) {
	if !r.Children.Status(distro.ProxyName).Running || len(r.Node.Cluster.Servers) < 2 && g.told && g.unready == nil {
		return r.pollInterval(), nil
	}
	var unready []string
	if r.Status.Unwell() || g.unready != nil {
		unready = r.UnreadyServers(ctx)
	}
	if ctx.Err() != nil || g.told && slices.Equal(unready, g.unready) {
		return 2 * busyInterval, ctx.Err()
	}
	err := r.Network.AvoidServers(unready)
	g.unready, g.told = unready, err == nil
	return 2 * busyInterval, err
}
