package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// Accept stores what 'up' or 'apply' brings. The token comes first: a host that
// boots with the rest alone would found a cluster.
func (n *Node) Accept(input Input, bundle string, token config.Secret) error {
	if err := n.Retry(); err != nil {
		return err
	}
	if token != "" {
		if err := errors.Join(n.findClusterAgain(context.Background(), token), n.Intend(Command{Token: token}, input)); err != nil {
			return err
		}
	}
	return n.offer(bundle, input)
}

// offer tells the node of a bundle to take its artifacts from. An empty path
// offers none. Before the node is a member, the offer is stored, which also
// marks kubetend as installed.
func (n *Node) offer(path string, input Input) error {
	st := n.store.Get()
	if st.Node.Stage != state.Member {
		return n.store.Update(func(s *state.State) { s.Bundle = cmp.Or(path, earlierOffer(*s)) })
	}
	if path == "" {
		return nil
	}
	manifest, err := bundle.Inspect(path)
	onlyRuntime := manifest.Version != st.Node.Config.Version && manifest.Version != input.Config.Version
	if err == nil && !n.artifacts.Holds(manifest) && (!onlyRuntime || !n.artifacts.Extracted(manifest)) {
		n.locked(func() { n.bundle = path })
	}
	return err
}

// RenewsRuntime reports whether the node has a use for a bundle that is not of its Kubernetes version.
func (n *Node) RenewsRuntime(m bundle.Manifest) bool {
	return n.store.Get().Node.Stage == state.Member && (n.artifacts.Renews(m) || n.artifacts.Extracted(m))
}

// earlierOffer returns the stored bundle, unless it is gone and nothing depends on it.
func earlierOffer(st state.State) string {
	if _, err := bundle.Inspect(st.Bundle); err != nil && st.Operation.Name == "" {
		return ""
	}
	return st.Bundle
}

func (n *Node) pendingBundle(st state.State) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.bundle, st.Bundle)
}

func (n *Node) forgetBundle(path string) {
	n.locked(func() {
		if n.bundle == path {
			n.bundle = ""
		}
	})
}

// Retry lets what has been rejected or given up be tried again.
func (n *Node) Retry() error {
	if err := n.books.refill(); err != nil {
		return err
	}
	if st := n.store.Get(); st.Rejected == nil && st.Setback.Cause == nil {
		return nil
	}
	return n.store.Update(func(s *state.State) { s.Rejected, s.Setback = nil, state.Setback{} })
}

// Goal identifies what a reconcile with this input would aim at.
func (n *Node) Goal(input Input) string {
	st := n.store.Get()
	if st.Node.Stage != state.Member {
		st.Cluster.Shared = nil
	}
	return fmt.Sprint(input.Config.Digest(), input.FromFile, input.Err, n.pendingBundle(st),
		st.Intent.Serial, len(st.Rejected), st.Setback.GaveUp, !st.Cluster.Belongs(), st.Cluster.Shared, st.Cluster.MustGrow(),
		st.Restore.Unpacked, st.Upgrade.Serial, st.Adopting, n.staging(), fmt.Sprintf("%p", n.repair.Load()))
}
