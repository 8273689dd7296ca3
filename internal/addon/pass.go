package addon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/addon/manifest"
)

const (
	// shown bounds the objects that a record names, and maxLine the text about each.
	shown   = 10
	maxLine = 1000
)

// pass is one look at an add-on. It does what can be done now, and waits for nothing.
type pass struct {
	*runner
	cluster Cluster
	board   board
	wants   map[string]want
	want    want
	record  record
	plans   map[string]*plan // those that it has used
	// next is the plan that waits to come into force, if any.
	next *plan
	// namespaces are those in which add-ons have objects, or nil until a removal asks.
	namespaces map[string]bool
	// holders are the objects whose deletion would take data along, or nil until a removal asks.
	holders map[manifest.ID]bool
	// cutOff means that the last request has not reached the API.
	cutOff bool
	// asked means that what is wanted has changed, or the operator has asked again.
	asked bool
}

// outcome is what a pass has found.
type outcome struct {
	// found is what is wrong with what is installed.
	found []manifest.Finding
	// held is what keeps a change from beginning, and waitsFor the add-ons among that.
	held     []manifest.Finding
	waitsFor []string
}

// pass reports whether only a change in the cluster can call for another.
func (r *runner) pass(ctx context.Context) (settled bool) {
	// What keeps the board from being read keeps the publishers too, which report it.
	b, err := readBoard(ctx, r.session)
	if err != nil {
		return false
	}
	r.mu.Lock()
	p := &pass{runner: r, cluster: r.cluster, board: b, record: b.records[r.name], plans: map[string]*plan{}}
	r.mu.Unlock()
	defer func() { r.plans = p.plans }()
	p.wants = b.wants(p.cluster.Servers)
	p.want = p.wants[r.name]
	r.inventory.read(b.stored[recordPrefix+r.name])
	if p.asked = !slices.Equal(p.record.Seen, p.want.tokens); p.asked {
		clear(r.tries)
		clear(r.repairs)
		r.progress = progress{}
	}
	r.session.Frozen = false
	if p.want.tokens == nil && !p.record.installed() {
		return b.takeDown(ctx, r.session, recordPrefix+r.name) == nil
	}

	var o outcome
	frozen := p.want.tokens == nil || p.want.conflict != ""
	stopping := p.stopUninstaller(ctx, !frozen && p.want.Absent)
	switch r.session.Frozen = frozen; {
	case frozen:
		o.found = p.maintain(ctx)
	case p.want.Absent:
		o = p.uninstall(ctx)
	default:
		o = p.install(ctx)
	}
	if ctx.Err() != nil {
		return false
	}
	o.found = append(o.found, stopping...)
	p.conclude(o)
	return p.save(ctx) == nil && o.found == nil && len(r.tries) == 0 && (o.held == nil || o.waitsFor != nil)
}

func (p *pass) save(ctx context.Context) error {
	inventory, err := p.inventory.bytes()
	if err != nil {
		return err
	}
	err = p.board.post(ctx, p.session, recordPrefix+p.name, p.record, inventory)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saveErr = err; apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		p.saveErr = nil
	}
	return err
}

// saveFirst is for what has to be on record before it is done.
func (p *pass) saveFirst(ctx context.Context) []manifest.Finding {
	if err := p.save(ctx); err != nil {
		return []manifest.Finding{{Reason: "its record cannot be written", Detail: err.Error()}}
	}
	return nil
}

// stalled reports whether the findings have been as they are for too long.
func (p *pass) stalled(found []manifest.Finding) bool {
	return p.progress.idle(found) > stallLimit(p.want.Stall) && len(found) > 0
}

func isFinal(f manifest.Finding) bool { return f.Final }

// conclude puts an outcome into the record.
func (p *pass) conclude(o outcome) {
	r := &p.record
	all := slices.Concat(o.held, o.found)
	// A failure stands until all is well or the operator asks, so that status does not flap.
	stalled := p.stalled(o.found)
	failed := stalled || slices.ContainsFunc(all, isFinal) || r.State == Failed && !p.asked && len(o.found) > 0 && o.waitsFor == nil
	all = slices.Concat(slices.DeleteFunc(slices.Clone(all), func(f manifest.Finding) bool { return !f.Final }), slices.DeleteFunc(all, isFinal))
	reason := explain(all)
	if stalled && !all[0].Final {
		reason = noProgress(stallLimit(p.want.Stall), reason)
	}

	switch {
	case p.want.tokens == nil:
		r.set(Unlisted, "no control plane lists it\n"+reason)
	case p.want.conflict != "":
		r.set(Conflict, p.want.conflict+"\n"+reason)
	case failed:
		r.set(Failed, reason)
	case o.waitsFor != nil || len(o.found) == 0 && o.held != nil:
		r.set(Waiting, reason)
	case p.want.Absent && len(all) == 0:
		r.set(Absent, "")
	case p.want.Absent:
		r.set(Removing, reason)
	case len(all) > 0:
		r.set(Progressing, reason)
	default:
		r.set(Ready, "")
	}
	r.WaitsFor, r.Seen = o.waitsFor, p.want.tokens
	r.Ready = r.installed() && r.Removal == "" && len(o.found) == 0
	switch u := &r.Upgrade; {
	case r.Ready && (u.State == UpgradeRunning || u.State == UpgradeFailed) && u.To == r.Version:
		u.State = UpgradeCompleted
	case failed && u.State == UpgradeRunning:
		u.State = UpgradeFailed
	case failed && u.State == UpgradeWaiting:
		u.State = UpgradeRefused
	}
	p.count()
}

// explain gives the first finding, and on further lines the next ones.
func explain(found []manifest.Finding) string {
	var lines []string
	for _, f := range found[:min(len(found), shown)] {
		lines = append(lines, fmt.Sprintf("%.*s", maxLine, strings.Join(strings.Fields(f.String()), " ")))
	}
	if more := len(found) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

func (p *pass) count() {
	r := &p.record
	var kept []string
	for id, it := range p.inventory.items {
		if it.Kept {
			kept = append(kept, id.String())
		}
	}
	r.Objects, r.Kept = len(p.inventory.items)-len(kept), sorted(kept)
	if more := len(r.Kept) - shown; more > 0 {
		r.Kept = append(r.Kept[:shown], fmt.Sprintf("and %d more", more))
	}
}
