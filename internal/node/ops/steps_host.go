package ops

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file make the host ready for a node, and take that back.

func prepareHost(ctx context.Context, r *Run) (err error) {
	if r.Node.Config.Host.AdvanceClock {
		if moved, err := r.Clock.Advance(); err != nil {
			return err
		} else if moved {
			r.Status.Notice("the clock had gone back, and is set to the last time seen")
		}
	}
	if err := r.Host.Prepare(ctx, r.Node.Config); err != nil {
		return err
	}
	r.prepared = true
	r.Node.Facts, err = r.Host.Inspect()
	return err
}

func preflight(ctx context.Context, r *Run) error { return checkHost(ctx, r, member.Preflight{}) }

func checkHost(ctx context.Context, r *Run, allow member.Preflight) error {
	m := r.Member
	// Preflight reports an address that cannot be chosen.
	if m.ChooseAddresses() == nil {
		if err := m.ReachSelf(); err != nil {
			return err
		}
	}
	allow.Prepared, allow.Images = true, true
	found := m.Check(ctx, allow)
	if found.Blocking() {
		// An address that comes late after a boot is not the config's fault.
		if r.Store.Get().Node.HasCluster() && !m.MovesAddress() && slices.ContainsFunc(found, func(p problem.Problem) bool { return p.Code == host.CodeAddress }) {
			return operation.Later(found)
		}
		return found
	}
	r.Status.Note(status.AboutHost, found)
	// Even if their checks are waived, the node needs an address and a runtime.
	if r.Node.Addresses == nil {
		return m.ChooseAddresses()
	}
	return m.ChooseRuntime(ctx)
}

// claimHost records the chosen settings and runtime before anything is created that a reset must remove.
func claimHost(_ context.Context, r *Run) error {
	return r.Store.Update(func(s *state.State) {
		recordNode(r, s, cmp.Or(s.Node.Stage, state.Claimed))
		// A first start is not a restart, so no hooks are owed.
		s.HooksOwed = false
	})
}

func recordNode(r *Run, s *state.State, stage state.Stage) {
	s.Node = state.Node{Stage: stage, Settings: r.Entry.Target, Addresses: r.Node.Addresses, Runtime: state.Runtime(r.Member.Runtime), Since: cmp.Or(s.Node.Since, r.Entry.Started)}
	// Remember that kubetend's programs were used: if they are lost, the host's
	// older containerd must not take over the data.
	s.Node.Runtime.OwnPrograms = r.Member.Runtime.OwnPrograms || r.Node.Programs.ContainerdDir != ""
}

// releaseHost undoes claimHost and the steps between it and the founding.
func releaseHost(ctx context.Context, r *Run) error {
	if err := do(ctx, r, removePods, stopChildren, removeNetworkAndTools); err != nil {
		return err
	}
	return r.Store.Update(func(s *state.State) { s.Life = state.Life{} })
}
