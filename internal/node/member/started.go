package member

import (
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

// Started records the images and the pod network that the last start set up,
// so that the checks can keep them in place.
type Started struct {
	once    sync.Once
	loading *semaphore.Weighted

	mu      sync.Mutex
	images  cri.Images
	network podnet.Network
}

// Loading is held while images are loaded, because two concurrent loads would undo each other's work.
func (s *Started) Loading() *semaphore.Weighted {
	s.once.Do(func() { s.loading = semaphore.NewWeighted(1) })
	return s.loading
}

// Images returns the images that the node needs.
func (s *Started) Images() cri.Images {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.images
}

// SetImages records the images that the node needs.
func (s *Started) SetImages(images cri.Images) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images = images
}

// Network returns the built-in pod network, or the zero value if there is none.
func (s *Started) Network() podnet.Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.network
}

// SetNetwork records the built-in pod network.
func (s *Started) SetNetwork(network podnet.Network) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.network = network
}
