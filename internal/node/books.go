package node

import (
	"maps"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/state"
)

// books implements [upkeep.Books].
type books struct {
	store *state.Store
	mu    sync.Mutex
	// unsaved is what a full disk would not take.
	unsaved state.Ledger
}

func (b *books) Ledger() state.Ledger {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ledger()
}

func (b *books) ledger() state.Ledger {
	ledger := state.Ledger{}
	maps.Copy(ledger, b.store.Get().Repairs)
	maps.Copy(ledger, b.unsaved)
	return ledger
}

func (b *books) Enter(name string, times []time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	ledger := b.ledger()
	if ledger[name] = times; len(times) == 0 {
		delete(ledger, name)
	}
	return b.save(ledger)
}

// refill forgets all repairs.
func (b *books) refill() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.ledger()) == 0 {
		return nil
	}
	return b.save(nil)
}

func (b *books) save(ledger state.Ledger) (err error) {
	// A state file would mark a host as one on which kubetend is installed.
	if b.unsaved = ledger; b.store.Get().Node.Stage == state.Untouched {
		return nil
	}
	if err = b.store.Update(func(s *state.State) { s.Repairs = ledger }); err == nil {
		b.unsaved = nil
	}
	return err
}
