package status

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/engine/health"
)

// healthRecord is what the probes have found.
type healthRecord struct {
	probing *semaphore.Weighted // probes keep state between runs
	probes  []health.Probe      // nil unless this daemon has brought the node up

	mu            sync.Mutex
	broughtUp     bool
	unwellSince   time.Time
	lastWell      time.Time
	filesReplaced time.Time

	// outages counts how often the node has ceased to be well.
	outages         int
	workload        Workload
	workloadChanged chan struct{}
}

// Probe checks every component now. It returns nil unless this daemon has brought the node up.
func (b *Board) Probe(ctx context.Context) health.Report {
	h := &b.health
	if h.probing.Acquire(ctx, 1) != nil {
		return nil
	}
	defer h.probing.Release(1)
	if h.probes == nil {
		return nil
	}
	began := time.Now()
	report := health.Run(ctx, h.probes)
	if ctx.Err() == nil {
		h.note(report.Healthy(), began)
	}
	return report
}

// SetProbes sets the probes of a node that has just become ready. An operation passes nil when it begins.
func (b *Board) SetProbes(probes []health.Probe) {
	h := &b.health
	_ = h.probing.Acquire(context.Background(), 1) // It fails only with its context, and each probe has a timeout.
	defer h.probing.Release(1)
	h.probes = probes
	h.note(probes != nil, time.Now())
}

// note records a probe result. The caller holds h.probing.
func (h *healthRecord) note(well bool, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if well != h.unwellSince.IsZero() {
		defer h.signalWorkload()
	}
	if h.broughtUp = h.probes != nil; well {
		h.unwellSince, h.filesReplaced, h.lastWell = time.Time{}, time.Time{}, at
	} else if h.unwellSince.IsZero() {
		h.unwellSince, h.workload.Works = time.Now(), false
		h.outages++
	}
}

// BroughtUp reports whether the last operation has left the node ready.
func (b *Board) BroughtUp() bool {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	return b.health.broughtUp
}

// UnwellFor returns how long the node has not been known to be ready.
func (b *Board) UnwellFor() time.Duration {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	if b.health.unwellSince.IsZero() {
		return 0
	}
	return max(time.Since(b.health.unwellSince), time.Nanosecond)
}

// Unwell reports whether the node is not known to be ready.
func (b *Board) Unwell() bool { return b.UnwellFor() > 0 }

// LastWell returns the start time of the last run of the probes in which all passed.
func (b *Board) LastWell() time.Time {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	return b.health.lastWell
}

// NoteFilesReplaced records that the node's files have just been replaced.
func (b *Board) NoteFilesReplaced() {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	b.health.filesReplaced = time.Now()
}

// FilesReplaced returns when the node's files were last replaced, or the zero
// time if the node has been ready since.
func (b *Board) FilesReplaced() time.Time {
	b.health.mu.Lock()
	defer b.health.mu.Unlock()
	return b.health.filesReplaced
}
