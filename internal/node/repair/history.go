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
	// unsaved holds the times that could not be written, as on a full disk.
	unsaved state.Ledger
}

func (h *history) Ledger() state.Ledger {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.merged()
}

func (h *history) merged() state.Ledger {
	all := state.Ledger{}
	maps.Copy(all, h.store.Get().Repairs)
	maps.Copy(all, h.unsaved)
	return all
}

func (h *history) Enter(name string, times []time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := h.merged()
	if all[name] = times; len(times) == 0 {
		delete(all, name)
	}
	return h.save(all)
}

// refill forgets all repairs.
func (h *history) refill() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.merged()) == 0 {
		return nil
	}
	return h.save(nil)
}

func (h *history) save(all state.Ledger) (err error) {
	// Write nothing on an untouched host: a state file would mark kubetend as installed.
	if h.unsaved = all; h.store.Get().Node.Stage == state.Untouched {
		return nil
	}
	if err = h.store.Update(func(s *state.State) { s.Repairs = all }); err == nil {
		h.unsaved = nil
	}
	return err
}
