package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/state"
)

// Offer is what 'up' or 'apply' brings beside the config.
type Offer struct {
	Bundle string
	Join   Command
	// Reapply gives the cluster each cluster-wide value of the config, also one that another node has changed since.
	Reapply bool
}

// Accept stores an offer. The token comes first: a host that boots with the rest alone would found a cluster.
func (n *Node) Accept(input Input, o Offer) error {
	if err := n.Retry(); err != nil {
		return err
	}
	if o.Join.Token != "" {
		if err := n.Intend(o.Join, input); err != nil {
			return err
		}
	}
	if o.Reapply && n.store.Get().Node.Stage == state.Member {
		if err := n.store.Update(func(s *state.State) { s.Reapply = true }); err != nil {
			return err
		}
	}
	return n.offer(o.Bundle, input)
}

// replacedBundle returns the config's bundle if another of the node's version has been put at its path.
func (n *Node) replacedBundle(input Input, st state.State) (string, error) {
	path := input.Config.Artifacts.Bundle
	if st.Node.Stage != state.Member || path == "" || !distro.Exists(path) {
		return "", nil
	}
	manifest, err := bundle.Inspect(path)
	if err != nil || manifest.Version != st.Node.Config.Version || n.artifacts.Holds(manifest) {
		return "", err
	}
	return path, nil
}

// offer tells the node of a bundle to take its artifacts from. An empty path
// offers none. Before the node is a member, the offer is stored, which also
// marks kubetend as installed.
func (n *Node) offer(path string, input Input) (err error) {
	st := n.store.Get()
	if st.Node.Stage != state.Member {
		return n.store.Update(func(s *state.State) { s.Bundle = cmp.Or(path, earlierOffer(*s)) })
	}
	if path == "" {
		if path, err = n.replacedBundle(input, st); path == "" {
			return err
		}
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
	statements, _ := json.Marshal(input.Config.Statements) // Plain data always encodes.
	return fmt.Sprint(input.Config.Digest(), sha256.Sum256(statements), st.Reapply, input.FromFile, input.Err, n.pendingBundle(st),
		st.Intent.Serial, len(st.Rejected), st.Setback.GaveUp, !st.Cluster.Belongs(), st.Cluster.Shared, st.Cluster.MustGrow(),
		st.Restore.Unpacked, st.Upgrade.Serial, st.Adopting, n.staging(), fmt.Sprintf("%p", n.repair.Load()))
}
