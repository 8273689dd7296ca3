package apiproxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/kubetend/kubetend/internal/base/durable"
)

const maxFileSize = 64 << 10

// Backends are the API servers, each as host:port.
type Backends struct {
	// Local is this node's own, if it has one.
	Local string   `json:"local,omitempty"`
	Peers []string `json:"peers,omitempty"`
	// Former are addresses that the peers have had, and may go back to.
	Former []string `json:"former,omitempty"`
}

// WriteBackends stores the list that Serve uses from its next connection on.
func WriteBackends(path string, b Backends) error {
	if err := b.validate(); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	data, err := json.Marshal(b)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	// This is called every few seconds, and each start of the proxy follows one.
	if data = append(data, '\n'); durable.Holds(path, data, 0o600) {
		return nil
	}
	return durable.WriteFile(path, data, 0o600)
}

// ReadBackends returns what WriteBackends has stored.
func ReadBackends(path string) (Backends, error) {
	f, err := os.Open(path)
	if err != nil {
		return Backends{}, err
	}
	defer f.Close()
	var b Backends
	if err := json.NewDecoder(io.LimitReader(f, maxFileSize)).Decode(&b); err != nil {
		return Backends{}, fmt.Errorf("%s is not JSON of at most %d bytes: %w", path, maxFileSize, err)
	}
	return b, b.validate()
}

func (b Backends) validate() error {
	addresses := b.inOrder("")
	if len(addresses) == 0 {
		return errors.New("the list of API servers is empty")
	}
	for _, address := range addresses {
		host, port, splitErr := net.SplitHostPort(address)
		if n, err := strconv.ParseUint(port, 10, 16); splitErr != nil || err != nil || n == 0 || host == "" {
			return fmt.Errorf("API server %q is not host:port", address)
		}
	}
	return nil
}

// inOrder lists the local server, then the peers beginning with the favourite.
func (b Backends) inOrder(favourite string) []string {
	first := max(0, slices.Index(b.Peers, favourite))
	peers := slices.Concat(b.Peers[first:], b.Peers[:first])
	if b.Local == "" {
		return peers
	}
	return append([]string{b.Local}, peers...)
}
