package metrics

import (
	"maps"
	"sync"

	"github.com/kubetend/kubetend/internal/base/event"
)

// Tally counts the events that leave no trace in the status.
type Tally struct {
	mu sync.Mutex
	counts
}

type counts struct {
	operations, seconds, repairs map[outcome]float64
}

type outcome struct{ name, result string }

// The results.
const (
	done   = "done"
	failed = "failed"
)

// NewTally starts the named repairs at zero, as Prometheus sees no increase in a
// series' first sample.
func NewTally(repairs []string) *Tally {
	t := &Tally{counts: counts{map[outcome]float64{}, map[outcome]float64{}, map[outcome]float64{}}}
	for _, name := range repairs {
		t.repairs[outcome{name, done}], t.repairs[outcome{name, failed}] = 0, 0
	}
	return t
}

// Count notes an event.
func (t *Tally) Count(e event.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	result := done
	if e.Type == event.OperationFailed || e.Type == event.RepairFailed {
		result = failed
	}
	switch e.Type {
	case event.OperationDone, event.OperationFailed:
		t.operations[outcome{e.Operation, result}]++
		t.seconds[outcome{e.Operation, result}] += e.Seconds
	case event.Repaired, event.RepairFailed:
		t.repairs[outcome{e.Repair, result}]++
	}
}

func (t *Tally) read() counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return counts{maps.Clone(t.operations), maps.Clone(t.seconds), maps.Clone(t.repairs)}
}
