package member

import (
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

// Started is what the last start has set up, and the checks keep in place.
type Started struct {
	once    sync.Once
	loading *semaphore.Weighted

	mu      sync.Mutex
	images  cri.Images
	network podnet.Network
}

// Loading is held while images are loaded, as two at once would undo each other's work.
func (s *Started) Loading() *semaphore.Weighted {
	s.once.Do(func() { s.loading = semaphore.NewWeighted(1) })
	return s.loading
}

// Images returns those that the node needs.
func (s *Started) Images() cri.Images {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.images
}

// SetImages replaces them.
func (s *Started) SetImages(images cri.Images) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images = images
}

// Network returns the built-in pod network, or the zero one.
func (s *Started) Network() podnet.Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.network
}

// SetNetwork replaces it.
func (s *Started) SetNetwork(network podnet.Network) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.network = network
}
