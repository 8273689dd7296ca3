package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// keptRejections bounds the configs that are remembered as not working.
const keptRejections = 4

// Journal implements [operation.Journal]. With each record it saves what the steps have noted in the entry.
type Journal struct {
	Definition Definition
	Run        *Run
}

// Save implements [operation.Journal].
func (j Journal) Save(record state.Record) error {
	j.Run.Entry.Record = record
	return saveEntry(j.Run)
}

func saveEntry(r *Run) error {
	return r.Store.Update(func(s *state.State) { s.Operation = r.Entry })
}

// Finish implements [operation.Journal].
func (j Journal) Finish(cause problem.List) error {
	r := j.Run
	if j.Definition.Name.Ends() && !r.Entry.Undoing {
		if err := r.Store.Delete(); err != nil {
			return err
		}
		// Only warn: the journal is gone, so the retry of a failed job would found a new cluster.
		if err := r.Disk.RemoveIfEmpty(layout.StateDir); err != nil {
			r.Status.Warn(err.Error())
		}
		return nil
	}
	if cause != nil {
		r.Desired.ForgetBundle(r.Entry.Bundle)
	}
	err := r.Store.Update(func(s *state.State) {
		s.Operation, s.Reapply = state.Operation{}, s.Reapply && cause == nil
		if j.Definition.Finish != nil {
			j.Definition.Finish(r, s, cause)
		}
	})
	if err != nil || r.Entry.Unpacked == "" {
		return err
	}
	return r.Disk.RemoveAll(r.Entry.Unpacked)
}

func reject(s *state.State, digest string, cause problem.List) {
	s.Rejected = slices.Concat(s.Rejected[max(0, len(s.Rejected)+1-keptRejections):], []state.Rejection{{Digest: digest, Cause: cause}})
}

// Report is the default AfterUndo. The job continues if there is a member to bring back up, and fails otherwise.
func Report(_ context.Context, r *Run, u Undone) (problem.List, error) {
	if r.Store.Get().Node.Stage != state.Member {
		return nil, u.Cause
	}
	return u.Cause, nil
}

// CommitIfFinal is called before an operation is abandoned, and returns its record. An operation that can
// no longer be undone is committed, so that the state matches the files that stay. The steps before the
// commit are not run again: their failure may be why the operation is abandoned.
func CommitIfFinal(ctx context.Context, def Definition, r *Run, list []operation.Step[*Run]) state.Record {
	entry, name := r.Entry, r.Entry.StepName(state.StepCommit)
	final := entry.Began(state.StepCommit) || def.Irreversible != nil && def.Irreversible(entry)
	at := slices.IndexFunc(list, func(s step) bool { return s.Name == name })
	if !final || at < 0 || entry.Undoing || entry.Did(state.StepCommit) {
		return entry.Record
	}
	err := r.Member.ChooseRuntime(ctx)
	if err == nil {
		err = list[at].Do(ctx, r)
	}
	if err != nil {
		r.Status.Warn("the " + entry.Name + " is given up without its commit: " + err.Error())
	}
	entry.Begun = append(slices.Clone(entry.Begun), name)
	return entry.Record
}
