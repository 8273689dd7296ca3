package eve

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/eve/invitation"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

const (
	// invitationLife is the token's lifetime. The token is renewed halfway through.
	invitationLife = 24 * time.Hour
	// confirmEvery is how often the cluster is asked whether it still knows the token.
	confirmEvery = time.Minute
)

// inviter keeps an invitation on the bootstrap node, and on no other.
type inviter struct {
	*Source
	node      *node.Node
	opener    opener
	confirmed time.Time
}

func (i *inviter) check() upkeep.Check {
	return upkeep.Check{Name: duty.Invitation, Every: 2 * tick, Detect: i.detect, Repair: i.repair}
}

func (i *inviter) cluster() (c overlay.Cluster, invites bool) {
	r, _ := i.current()
	return r.Cluster, r.Cluster.Bootstrap && r.Cluster.Joined
}

func (i *inviter) detect(ctx context.Context) error {
	sealed, err := os.ReadFile(invitation.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	const remedy = "kubetend repairs this"
	c, invites := i.cluster()
	switch {
	case !invites && err == nil:
		return failing(duty.CodeDue, "the node still invites others to its cluster", remedy)
	// A rotation that is still to come would revoke a new token.
	case !invites || i.node.Store.Get().Node.Config.K3s.Token != c.ServerToken || !i.daemon.Status(ctx, false).Ready:
		return nil
	}
	if serves, err := i.serves(ctx, c, sealed); serves || err != nil {
		return err
	}
	return failing(duty.CodeDue, "the invitation to the cluster is missing or outdated", remedy)
}

func (i *inviter) serves(ctx context.Context, c overlay.Cluster, sealed []byte) (bool, error) {
	st := i.node.Store.Get()
	endpoint := netip.AddrPortFrom(st.Node.Addresses[0], uint16(st.Node.Config.API.Port)).String()
	t, err := i.opener.open(keyOf(c), sealed)
	if sound := err == nil && admits(t, st.Cluster, endpoint); !sound || time.Since(i.confirmed) < confirmEvery {
		return sound, nil
	}
	// It may have been revoked, or lost in a restore.
	issued, err := i.node.Admin().Tokens(ctx)
	if err != nil || !slices.ContainsFunc(issued, func(known cluster.Issued) bool { return known.ID == t.ID }) {
		return false, err
	}
	i.confirmed = time.Now()
	return true, nil
}

// admits reports whether a node could join with the token, and at least half of its lifetime is left.
func admits(t token.Token, m state.Membership, endpoint string) bool {
	// Only a new token makes the node try again to move its data to etcd.
	return t.Cluster == m.ID && t.ID != m.Declined && slices.Contains(t.Endpoints, endpoint) && time.Until(t.Expires) > invitationLife/2
}

// repair writes or removes the invitation. It does not revoke an earlier token, which a joining node
// may be using.
func (i *inviter) repair(ctx context.Context) (string, error) {
	c, invites := i.cluster()
	if !invites {
		return "removed the invitation", durable.Remove(invitation.File)
	}
	t, err := i.node.Admin().CreateToken(ctx, token.ControlPlane, time.Now().Add(invitationLife))
	if err != nil {
		return "", err
	}
	sealed, err := keyOf(c).Seal(t)
	if err != nil {
		return "", err
	}
	i.opener, i.confirmed = opener{key: keyOf(c), sealed: sealed, token: t}, time.Now()
	return "made one with the " + t.String(), durable.WriteFile(invitation.File, sealed, 0o600)
}
