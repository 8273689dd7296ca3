package status

import (
	"github.com/kubetend/kubetend/internal/base/problem"
)

// Workload is the verdict on whether a new pod would work on the node. If it neither works nor has a
// cause, there is no verdict yet.
type Workload struct {
	Works bool
	// Cause is the first link that has failed.
	Cause *problem.Problem
}

// Known reports whether there is a verdict.
func (w Workload) Known() bool { return w.Works || w.Cause != nil }

func (w Workload) code() problem.Code {
	if w.Cause == nil {
		return ""
	}
	return w.Cause.Code
}

// Workload returns the latest verdict, and a channel that is closed when it changes or a new one is due.
func (b *Board) Workload() (Workload, <-chan struct{}) {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	return b.health.workload, b.health.workloadChanged
}

// BeginWorkload returns the function that posts the verdict of a probe that begins now. A pass does
// not count if an operation has begun, or a component has failed, in between.
func (b *Board) BeginWorkload() (post func(Workload)) {
	h := &b.health
	h.mu.Lock()
	defer h.mu.Unlock()
	outages := h.outages
	return func(verdict Workload) {
		h.mu.Lock()
		defer h.mu.Unlock()
		verdict.Works = verdict.Works && outages == h.outages
		// The evidence may differ at every try.
		if was := h.workload; verdict.Works != was.Works || verdict.code() != was.code() {
			h.signalWorkload()
		}
		h.workload = verdict
	}
}

// signalWorkload wakes those who wait for a verdict. The caller holds h.mu.
func (h *healthRecord) signalWorkload() {
	close(h.workloadChanged)
	h.workloadChanged = make(chan struct{})
}

// Troubled reports whether a component or the workload probe fails.
func (b *Board) Troubled() bool {
	verdict, _ := b.Workload()
	return b.Unwell() || verdict.Cause != nil
}

// SetSuspect says whether a link has failed in the last try, even if that does not count yet.
func (b *Board) SetSuspect(failing bool) { b.suspect.Store(failing) }

// Suspect reports whether the checks should look for a cause.
func (b *Board) Suspect() bool { return b.suspect.Load() || b.Troubled() }
