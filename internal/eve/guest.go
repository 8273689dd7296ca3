package eve

import (
	"bytes"
	"context"
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/invitation"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeNoInvitation is the problem of a node that has nothing to join with.
const CodeNoInvitation problem.Code = "eve-invitation-awaited"

// A failed join is retried with a growing delay, as no operator is there to retry it. The first
// retry comes soon, because an API server that has just started knows no tokens yet.
const (
	firstJoinPause   = 5 * time.Second
	longestJoinPause = 10 * time.Minute
)

// guest gets the token with which the node joins.
type guest struct {
	*Source
	node   *node.Node
	opener opener
	gaveUp timer
	// retries counts the joins that were started again with the current token.
	retries int
}

func (g *guest) step(ctx context.Context) error {
	r, _ := g.current()
	c, st := r.Cluster, g.node.Store.Get()
	// A new token would restart a join, or interrupt the creation of the cluster to which the node
	// returns if it leaves.
	wanted := c.ID != "" && !c.Bootstrap && !c.Joined && (c.Token == "" || !c.Holds(st)) &&
		st.Node.Stage == state.Member && st.Operation.Name != string(lifecycle.DoJoin) && !resetting(st)
	if c.Token == "" {
		g.retries = 0
	}
	if g.gaveUp.lasted(wanted && st.Retry.GaveUp, delay.Backoff(firstJoinPause, longestJoinPause, g.retries)) {
		g.gaveUp, g.retries = timer{}, g.retries+1
		return g.submit(ctx, control.Request{Verb: lifecycle.Reconcile})
	}
	if !wanted {
		return nil
	}
	text, err := g.fetch(ctx, c, st.Node.Config.API.Port)
	if err != nil {
		p := failing(CodeNoInvitation, "waiting for an invitation from "+c.Server.String(), "see 'kubetend status' on that node")
		p.Evidence = err.Error()
		return p
	}
	return g.change(func(r *overlay.Record) {
		if r.Cluster == c && g.node.Store.Get().Operation.Name != string(lifecycle.DoJoin) {
			r.Cluster.Token = config.Secret(text)
		}
	})
}

func (g *guest) fetch(ctx context.Context, c overlay.Cluster, port int) (string, error) {
	sealed, err := invitation.Fetch(ctx, netip.AddrPortFrom(c.Server, uint16(port)))
	if err != nil {
		return "", err
	}
	t, err := g.opener.open(keyOf(c), sealed)
	if err != nil {
		return "", err
	}
	return t.Encode()
}

func keyOf(c overlay.Cluster) invitation.Key { return invitation.Key{Cluster: c.ID, Secret: c.Secret} }

// opener remembers the last invitation, as opening one is slow.
type opener struct {
	key    invitation.Key
	sealed []byte
	token  token.Token
	err    error
}

func (o *opener) open(key invitation.Key, sealed []byte) (token.Token, error) {
	if key != o.key || !bytes.Equal(sealed, o.sealed) {
		o.key, o.sealed = key, sealed
		o.token, o.err = key.Open(sealed)
	}
	return o.token, o.err
}
