package repair

import (
	"maps"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/state"
)

// history implements [upkeep.History].
type history struct {
	store *state.Store
	mu    sync.Mutex
	// unsaved is what a full disk would not take.
	unsaved state.Ledger
}

func (h *history) Ledger() state.Ledger {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ledger()
}

func (h *history) ledger() state.Ledger {
	ledger := state.Ledger{}
	maps.Copy(ledger, h.store.Get().Repairs)
	maps.Copy(ledger, h.unsaved)
	return ledger
}

func (h *history) Enter(name string, times []time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	ledger := h.ledger()
	if ledger[name] = times; len(times) == 0 {
		delete(ledger, name)
	}
	return h.save(ledger)
}

// refill forgets all repairs.
func (h *history) refill() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.ledger()) == 0 {
		return nil
	}
	return h.save(nil)
}

func (h *history) save(ledger state.Ledger) (err error) {
	// A state file would mark a host as one on which kubetend is installed.
	if h.unsaved = ledger; h.store.Get().Node.Stage == state.Untouched {
		return nil
	}
	if err = h.store.Update(func(s *state.State) { s.Repairs = ledger }); err == nil {
		h.unsaved = nil
	}
	return err
}
