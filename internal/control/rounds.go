package control

import "sync"

// rounds shares rounds of probes among clients. At most one runs and one waits.
type rounds struct {
	run     func() Status
	running sync.Mutex

	mu   sync.Mutex
	next *round
}

// round has its status once done is closed.
type round struct {
	done   chan struct{}
	status Status
}

// join returns a round that has not begun. The running round may have probed before the client's
// latest change.
func (r *rounds) join() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &round{done: make(chan struct{})}
		go r.runNext()
	}
	return r.next
}

func (r *rounds) runNext() {
	r.running.Lock()
	defer r.running.Unlock()

	r.mu.Lock()
	current := r.next
	r.next = nil
	r.mu.Unlock()

	current.status = r.run()
	close(current.done)
}
