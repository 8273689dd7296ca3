package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// Store reads and writes the state file. Only the holder of the daemon's lock may change it.
type Store struct {
	disk   durable.Disk
	path   string
	copies []string
	mu     sync.Mutex
	state  State
	// synced is what this process last wrote. outdated lists the copies that it could neither replace nor remove.
	synced   []byte
	outdated []string
}

// OpenInstalled opens this host's state.
func OpenInstalled() (*Store, error) { return OpenOn(durable.Host()) }

// OpenOn opens the state of the host with that disk.
func OpenOn(disk durable.Disk) (*Store, error) { return Open(disk, layout.StateFile, layout.StateCopy) }

// Open reads the file, or a copy if the file is damaged or missing. If none exists, it returns
// the state of an untouched host. Update maintains the copies only while the node has a cluster.
func Open(disk durable.Disk, path string, copies ...string) (*Store, error) {
	s := &Store{disk: disk, path: path, copies: copies}
	var err error
	s.state, err = read(disk, path)
	if p, ok := errors.AsType[*problem.Problem](err); err == nil || ok && p.Code == CodeTooNew {
		return s, err
	}
	for _, path := range copies {
		if copied, err := read(disk, path); err == nil {
			s.state = copied
			return s, nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		s.state = State{Format: Format}
		return s, nil
	}
	return nil, err
}

func read(disk durable.Disk, path string) (s State, err error) {
	data, err := disk.ReadFile(path)
	if err != nil {
		return s, fmt.Errorf("read the node's state: %w", err)
	}
	// A field of the wrong type does not keep the others, such as the format, from being read.
	if err = json.Unmarshal(data, &s); err == nil {
		_, err = json.Marshal(s) // Some timestamps decode but do not encode, and would make every save fail.
	}
	switch {
	case s.Format > Format:
		return s, &problem.Problem{
			Code: CodeTooNew, Severity: problem.Error,
			Message: fmt.Sprintf("%s has format %d, and this kubetend reads up to %d", path, s.Format, Format),
			Remedy:  "run the newer kubetend that wrote it",
		}
	case err != nil || s.Format < 1:
		return s, &problem.Problem{
			Code: CodeDamaged, Severity: problem.Error,
			Message:  path + " is damaged",
			Evidence: errors.Join(err, errors.New("no valid state was found in it")).Error(),
			Remedy:   "delete it, and run 'kubetend backup restore' or join the host again; the cluster's own files have not been touched",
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

// Reread reads the state from disk again. Commands use it, because the daemon may change the files while they run.
func (s *Store) Reread() (State, error) {
	now, err := Open(s.disk, s.path, s.copies...)
	if err != nil {
		return State{}, err
	}
	return now.state, nil
}

// Damaged lists the state files that are unreadable or outdated. It lists none on a node without a cluster.
func (s *Store) Damaged() (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range append([]string{s.path}, s.copies...) {
		if _, err := read(s.disk, path); (err != nil || slices.Contains(s.outdated, path)) && s.state.Node.HasCluster() {
			paths = append(paths, path)
		}
	}
	return paths
}

// Update changes the state durably, or not at all. It writes nothing if the
// files are right already.
func (s *Store) Update(change func(*State)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.state
	if change(&next); next.Operation.Name != "" {
		next.Format = Format
	}
	data, err := encode(next)
	write := func(path string) error {
		if bytes.Equal(data, s.synced) && s.disk.Holds(path, data, 0o600) {
			return nil
		}
		return s.disk.WriteFile(path, data, 0o600)
	}
	if err == nil {
		err = write(s.path)
	}
	if err != nil {
		s.takeBack(data)
		return fmt.Errorf("save the node's state: %w", err)
	}
	s.state, s.outdated = next, nil
	for _, path := range s.copies {
		// An outdated copy is worse than none, so remove a copy that cannot be written.
		// The change is already saved, so Damaged reports the failure, not Update.
		if (!next.Node.HasCluster() || write(path) != nil) && s.removeCopy(path) != nil {
			s.outdated = append(s.outdated, path)
		}
	}
	s.synced = data
	return nil
}

// takeBack undoes a write that has failed only in its sync. The next daemon would otherwise
// carry out a command whose caller was told that it had failed.
func (s *Store) takeBack(written []byte) {
	if s.synced = nil; !s.disk.Holds(s.path, written, 0o600) {
		return
	}
	old, err := encode(s.state)
	if err == nil {
		err = s.disk.WriteFile(s.path, old, 0o600)
	}
	if err != nil {
		s.outdated = append(s.outdated, s.path)
	}
}

func encode(st State) ([]byte, error) {
	data, err := json.MarshalIndent(st, "", "  ")
	return append(data, '\n'), err
}

func (s *Store) removeCopy(path string) error {
	if _, err := s.disk.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	dir := filepath.Dir(path)
	return errors.Join(s.disk.RemoveDrafts(dir, filepath.Base(path)), s.disk.Remove(path), s.disk.RemoveIfEmpty(dir))
}

// Delete removes the files.
func (s *Store) Delete() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range s.copies {
		if err := s.removeCopy(path); err != nil {
			return err
		}
	}
	if err := s.disk.Remove(s.path); err != nil {
		return err
	}
	s.state = State{Format: Format}
	return nil
}
