package desired

import (
	"cmp"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/state"
)

// Offer is what 'up' or 'apply' supplies in addition to the config.
type Offer struct {
	Bundle string
	Join   Command
	// Reapply writes every cluster-wide value of the config to the cluster, even
	// if another node has changed it since.
	Reapply bool
}

// Accept stores an offer. It stores the token first, because a host that
// rebooted with only the rest would found a cluster.
func (src *Source) Accept(input Input, o Offer) error {
	if o.Join.Token != "" {
		if err := src.Intend(o.Join, input); err != nil {
			return err
		}
	}
	if o.Reapply && src.Store.Get().Node.Stage == state.Member {
		if err := src.Store.Update(func(s *state.State) { s.Reapply = true }); err != nil {
			return err
		}
	}
	return src.offer(o.Bundle, input)
}

// ReplacedBundle returns the path of the config's bundle if that file is now a
// different bundle of the node's version.
func (src *Source) ReplacedBundle(input Input, st state.State) (string, error) {
	path := input.Config.Artifacts.Bundle
	if st.Node.Stage != state.Member || path == "" || !src.Disk.Exists(path) {
		return "", nil
	}
	manifest, err := src.Artifacts.Inspect(path)
	if err != nil || manifest.Version != st.Node.Config.Version || src.Artifacts.Holds(manifest) {
		return "", err
	}
	return path, nil
}

// offer records a bundle for the node to take its artifacts from. The path may be empty. Until the
// node is a member, the offer is written to the state, which also marks kubetend as installed.
func (src *Source) offer(path string, input Input) (err error) {
	st := src.Store.Get()
	if st.Node.Stage != state.Member {
		return src.Store.Update(func(s *state.State) { s.Bundle = cmp.Or(path, src.EarlierOffer(*s)) })
	}
	if path == "" {
		if path, err = src.ReplacedBundle(input, st); path == "" {
			return err
		}
	}
	manifest, err := src.Artifacts.Inspect(path)
	onlyRuntime := manifest.Version != st.Node.Config.Version && manifest.Version != input.Config.Version
	if err == nil && !src.Artifacts.Holds(manifest) && (!onlyRuntime || !src.Artifacts.Extracted(manifest)) {
		src.locked(func() { src.bundle = path })
	}
	return err
}

// RenewsRuntime reports whether the node has a use for a bundle that is not of its Kubernetes version.
func (src *Source) RenewsRuntime(m bundle.Manifest) bool {
	return src.Store.Get().Node.Stage == state.Member && (src.Artifacts.Renews(m) || src.Artifacts.Extracted(m))
}

// EarlierOffer returns the stored bundle, unless it is gone and nothing depends on it.
func (src *Source) EarlierOffer(st state.State) string {
	if _, err := src.Artifacts.Inspect(st.Bundle); err != nil && st.Operation.Name == "" {
		return ""
	}
	return st.Bundle
}

// PendingBundle returns the bundle that a command supplied, until an operation has used it.
func (src *Source) PendingBundle(st state.State) string {
	src.mu.Lock()
	defer src.mu.Unlock()
	return cmp.Or(src.bundle, st.Bundle)
}

// ForgetBundle is called when an operation has used that bundle, or has failed with it.
func (src *Source) ForgetBundle(path string) {
	src.locked(func() {
		if src.bundle == path {
			src.bundle = ""
		}
	})
}
