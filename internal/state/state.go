// Package state keeps all that kubetend knows about its node, and the journal
// of the operation under way, in one file. One rename therefore commits both.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/cri"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/problem"
)

// Format numbers the file's layout. Adding a field does not change it.
const Format = 1

// The problems of reading the file.
const (
	CodeDamaged problem.Code = "state-damaged"
	CodeTooNew  problem.Code = "state-too-new"
)

// State is the content of the file.
type State struct {
	Format int  `json:"format"`
	Node   Node `json:"node,omitzero"`
	// Bundle is the one that 'up' was given, until the first boot has used it.
	Bundle string `json:"bundle,omitempty"`
	// Stopped holds from 'stop' until 'start'.
	Stopped bool `json:"stopped,omitempty"`
	// HooksOwed holds from the first hook of a restart until the last has passed,
	// so that no change of plan gets around a required one.
	HooksOwed bool      `json:"hooksOwed,omitempty"`
	Rejected  Rejection `json:"rejected,omitzero"`
	Operation Operation `json:"operation,omitzero"`
}

// Stage is how far the host has become a node.
type Stage string

// The stages, in order.
const (
	Untouched Stage = ""
	Claimed   Stage = "claimed" // the runtime is chosen and tools may be installed
	Founded   Stage = "founded" // the cluster's files are kubetend's, and may hold data
	Member    Stage = "member"  // the control plane has been healthy
)

// Node is the node as it was last set up.
type Node struct {
	Stage Stage `json:"stage"`
	// Settings are the last good ones.
	Settings
	Addresses []netip.Addr `json:"addresses"`
	Runtime   cri.Runtime  `json:"runtime"`
}

// HasCluster reports whether there may be data to lose.
func (n Node) HasCluster() bool { return n.Stage == Founded || n.Stage == Member }

// Settings are a config with its name and version filled in.
type Settings struct {
	Config config.Config `json:"config"`
	// FromFile tells a config file that has gone missing from one that never was.
	FromFile bool `json:"fromFile,omitempty"`
}

// Rejection remembers a config that was tried and undone, so that it is not
// tried again unasked.
type Rejection struct {
	Digest string       `json:"digest"`
	Cause  problem.List `json:"cause"`
}

// Operation is the journal: the operation under way and what it aims at.
type Operation struct {
	operation.Record
	Started time.Time `json:"started"`
	Target  Settings  `json:"target"`
	Bundle  string    `json:"bundle,omitempty"`
}

// Store is the file. Only the holder of the daemon's lock may change it.
type Store struct {
	path  string
	mu    sync.Mutex
	state State
}

// Open reads the file. If there is none, the state is that of an untouched host.
func Open(path string) (*Store, error) {
	s := &Store{path: path, state: State{Format: Format}}
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s, nil
	case err != nil:
		return nil, fmt.Errorf("read the node's state: %w", err)
	}
	s.state.Format = 0
	// A field of the wrong type does not keep the others, such as the format, from being read.
	err = json.Unmarshal(data, &s.state)
	switch {
	case s.state.Format > Format:
		return nil, &problem.Problem{
			Code: CodeTooNew, Severity: problem.Error,
			Message: fmt.Sprintf("%s has format %d, and this kubetend reads up to %d", path, s.state.Format, Format),
			Remedy:  "run the newer kubetend that wrote it",
		}
	case err != nil || s.state.Format < 1:
		return nil, &problem.Problem{
			Code: CodeDamaged, Severity: problem.Error,
			Message:  path + " is damaged",
			Evidence: errors.Join(err, errors.New("no valid state was found in it")).Error(),
			Remedy:   "put it back from a backup; the cluster's own files have not been touched",
		}
	}
	return s, nil
}

// Get returns the state. The caller must not write through its maps or slices.
func (s *Store) Get() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// Update changes the state durably, or not at all. It writes nothing if the
// file is right already.
func (s *Store) Update(change func(*State)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.state
	change(&next)
	data, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = durable.WriteFile(s.path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("save the node's state: %w", err)
	}
	s.state = next
	return nil
}

// Delete removes the file.
func (s *Store) Delete() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := durable.Remove(s.path); err != nil {
		return err
	}
	s.state = State{Format: Format}
	return nil
}
