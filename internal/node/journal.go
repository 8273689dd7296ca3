package node

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// keptRejections bounds the configs that are remembered as not working.
const keptRejections = 4

// entryFor returns the journal entry that an action starts or continues.
func entryFor(action lifecycle.Action, st state.State, d desire) state.Operation {
	entry := state.Operation{Record: state.Record{Name: string(action)}, Started: time.Now().UTC(), Target: st.Node.Settings}
	switch action {
	case lifecycle.Resume, lifecycle.Abandon:
		return st.Operation
	case lifecycle.DoUpdate, lifecycle.DoReconfigure, lifecycle.DoAdopt:
		entry.Target, entry.Bundle = d.Settings, d.bundle
	case lifecycle.DoInit:
		entry.Target, entry.Bundle, entry.Cluster = d.Settings, d.bundle, st.Cluster
		if !st.Node.HasCluster() {
			entry.Cluster = state.Membership{ID: token.NewID(), Instance: token.NewID()}
		}
		if entry.Cluster.Shared = d.Config.Shared(); d.founds() {
			entry.Cluster.ID, entry.Cluster.Replicated = d.token.Cluster, true
		}
	case lifecycle.DoJoin:
		entry.Target, entry.Bundle, entry.Source, entry.From = d.Settings, d.bundle, d.Digest(), st.Life
		entry.Cluster = state.Membership{ID: d.token.Cluster, Instance: token.NewID(), Learner: d.Config.Role.Votes(), Others: true, Replicated: true}
	case lifecycle.DoLeave:
		entry.Target, entry.From = d.Settings, st.Life
		if d.Wish != st.Intent.Serial || !st.Intent.Fresh {
			entry.Restore = st.Saved
		}
	case lifecycle.DoRecover, lifecycle.DoReset:
		entry.From = st.Life
	case lifecycle.DoRestore:
		restore := st.Restore
		restore.Started, restore.From = entry.Started, st.Life
		return restore
	}
	return entry
}

// journal implements [operation.Journal]. With each record it saves what the
// steps have noted in the entry.
type journal struct{ *work }

func (j journal) Save(record state.Record) error {
	j.entry.Record = record
	return j.saveEntry()
}

func (w *work) saveEntry() error {
	return w.store.Update(func(s *state.State) { s.Operation = w.entry })
}

func (j journal) Finish(cause problem.List) error {
	if j.action().Ends() {
		return errors.Join(j.store.Delete(), durable.RemoveIfEmpty(layout.StateDir))
	}
	if cause != nil {
		j.forgetBundle(j.entry.Bundle)
	}
	err := j.store.Update(func(s *state.State) {
		if s.Operation = (state.Operation{}); s.Restore.Unpacked == j.entry.Unpacked {
			s.Restore = state.Operation{}
		}
		s.Adopting = s.Adopting && j.action() != lifecycle.DoAdopt
		s.Reapply = s.Reapply && cause == nil
		switch action := j.action(); {
		// A kubetend that stayed would found a cluster once the other tool's node is gone.
		case action == lifecycle.DoAdopt && s.Node.Stage == state.Untouched:
			s.Operation = entryFor(lifecycle.DoReset, *s, desire{})
		case cause == nil:
		case action == lifecycle.DoUpgrade:
			j.failStage(s, cause)
		case action == lifecycle.DoJoin, action == lifecycle.DoLeave, action == lifecycle.DoInit && cluster.Refusal(cause):
			setBack(s, j.entry, cause)
		case action == lifecycle.DoConvert:
			s.Cluster.Declined, s.Setback = s.Cluster.Grow, state.Setback{GaveUp: true, Cause: cause}
		case action == lifecycle.DoUpdate, action == lifecycle.DoReconfigure:
			reject(s, j.entry.Target.Config.Digest(), cause)
		case action == lifecycle.DoRuntime && cause[0].Code != codePutOff:
			reject(s, j.entry.Runtime.Digest(), cause)
		}
	})
	if err != nil || j.entry.Unpacked == "" {
		return err
	}
	return os.RemoveAll(j.entry.Unpacked)
}

func reject(s *state.State, digest string, cause problem.List) {
	s.Rejected = slices.Concat(s.Rejected[max(0, len(s.Rejected)+1-keptRejections):], []state.Rejection{{Digest: digest, Cause: cause}})
}
