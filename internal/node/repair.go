package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/state"
)

// This file has the repairs that take an operation. Each only puts the node's files
// right and stops what has to restart; the start that follows does the rest. None
// has an undo or stays pending: what one leaves half done, its check finds again.

// pickUp is how long a request waits for a job to take it.
const pickUp = 20 * time.Second

// comeUp is how long a node has to make its own files after a repair, before they are missed again.
const comeUp = 2 * time.Minute

// repairRequest is a check's wish for an operation.
type repairRequest struct {
	name string
	// inTurn means that the cluster has something to lose by a restart.
	inTurn bool
	// outcome has room for one.
	outcome chan error
}

func (w *work) repairSteps(b blocks) steps {
	var (
		votes   = w.entry.Target.Config.Role.Votes()
		begin   = slices.Concat(b.host, b.prepare)
		replace = steps{{Name: "replace-files", Do: w.replaceDamaged, Volatile: true}}
		turn    = when(votes && w.entry.InTurn, steps{{Name: "take-turn", Do: w.takeTurnNow}})
	)
	switch w.entry.Repair {
	case checkFiles:
		return slices.Concat(begin, turn, replace, b.stop)
	case checkCertificates:
		return slices.Concat(begin, b.render, turn, b.stop, b.install)
	case checkHostFit:
		return slices.Concat(begin, b.render, turn, b.stop, b.install, b.runtime, b.launch, steps{{Name: "restart-dns", Do: w.restartDNS}})
	case checkAddress:
		// What has lost its address is down already.
		// After a power cut, the address may be yet another.
		b.install[0].Volatile = true
		return slices.Concat(begin, replace, b.render, b.stop, b.install, steps{{Name: "note-address", Do: w.noteAddress}})
	case checkDatastore:
		return slices.Concat(begin, b.runtime, steps{{Name: "ask-peers", Do: w.checkReplaceable}}, b.render, turn, b.stop,
			steps{
				{Name: stepStopControlPlane, Do: w.stopControlPlane},
				{Name: "set-aside-member", Do: w.setAsideMember},
				{Name: "add-learner", Do: w.addLearner},
			}, b.launch, steps{{Name: stepPromote, Do: w.promote}})
	default:
		return b.stop
	}
}

// byOperation returns a repair that asks for one, and waits for its end.
func (n *Node) byOperation(name, done string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) { return done, n.askForRepair(ctx, name) }
}

func (n *Node) askForRepair(ctx context.Context, name string) error {
	var mended time.Time
	n.locked(func() { mended = n.mended })
	if (name == checkFiles || name == checkCertificates) && time.Since(mended) < comeUp {
		return upkeep.HeldError("the node is coming up from the last one")
	}
	request := &repairRequest{name, name != checkAddress && name != checkBackOff && n.counts(ctx), make(chan error, 1)}
	if err := n.checkTurn(); request.inTurn && err != nil {
		return err
	}
	if !n.repair.CompareAndSwap(nil, request) {
		return errBusy
	}
	n.changed()
	for taken := time.After(pickUp); ; {
		select {
		case err := <-request.outcome:
			return err
		case <-ctx.Done():
			n.repair.CompareAndSwap(request, nil)
			return ctx.Err()
		case <-taken:
			if n.repair.CompareAndSwap(request, nil) {
				return errBusy
			}
		}
	}
}

// counts reports whether the node's member is part of a quorum, in a cluster that can be asked for the turn.
func (n *Node) counts(ctx context.Context) bool {
	w := n.current()
	if !w.hasMember() || w.servers() == nil {
		return false
	}
	_, err := w.anyAPI(ctx)
	return err == nil && w.memberAnswers(ctx)
}

func (w *work) memberAnswers(ctx context.Context) bool {
	d := w.datastore()
	defer d.Close()
	s := d.survey(ctx)
	own, _ := d.own(s, w.site.Cluster)
	return s.Agreed && own.Up
}

// checkTurn spares the node an operation that could not get the turn.
func (n *Node) checkTurn() error {
	cfg := n.store.Get().Node.Config
	switch r := n.Roster(); {
	case r == nil || !cfg.Role.Votes():
	case r.Turn.Holder != "" && r.Turn.Holder != cfg.Name:
		return upkeep.HeldError(r.Turn.Holder + " has the turn")
	case r.Tolerates == 0 && r.VotersUp < r.Voters:
		return upkeep.HeldError("restarting this control plane would break the quorum")
	}
	return nil
}

// takeTurnNow does not wait for a holder, as no other repair is made meanwhile.
func (w *work) takeTurnNow(ctx context.Context, progress operation.Progress) error {
	bounded, cancel := context.WithTimeout(ctx, 3*peerTimeout)
	defer cancel()
	err := w.takeTurn(bounded, progress)
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return &problem.Problem{Code: cluster.CodeTurnHeld, Severity: problem.Error, Message: "the turn is not to be had now", Remedy: "see 'kubetend member list'"}
	}
	return err
}

// repairEntry takes the request that waits, or makes one of the operator's.
func (j *job) repairEntry(ctx context.Context, st state.State) (state.Operation, *repairRequest) {
	entry := entryFor(lifecycle.DoRepair, st, desire{})
	if j.renew {
		j.renew, entry.Repair, entry.InTurn = false, checkCertificates, j.counts(ctx)
		return entry, nil
	}
	request := j.repair.Swap(nil)
	if request != nil {
		entry.Repair, entry.InTurn = request.name, request.inTurn
	}
	return entry, request
}

// performRepair tells a check how its operation has ended. That it has failed is not the job's failure.
func (j *job) performRepair(ctx context.Context, st state.State) error {
	entry, request := j.repairEntry(ctx, st)
	if entry.Repair == "" {
		return nil
	}
	earlier := j.result.Problems
	j.result.Problems = nil
	err := j.perform(ctx, lifecycle.DoRepair, st, entry)
	if request == nil {
		return err
	}
	switch undone := j.result.Problems; {
	case undone != nil && undone[0].Code == cluster.CodeTurnHeld:
		request.outcome <- upkeep.HeldError(undone[0].Message)
	case undone != nil:
		request.outcome <- errors.New(quote(undone))
	case errors.Is(err, operation.ErrInterrupted):
		request.outcome <- fmt.Errorf("it was %w, and goes on by itself", err)
	default:
		request.outcome <- err
	}
	j.result.Problems = earlier
	return err
}

// declineRepair answers a request that another operation gets ahead of.
func (n *Node) declineRepair() {
	if request := n.repair.Swap(nil); request != nil {
		request.outcome <- errBusy
	}
}
