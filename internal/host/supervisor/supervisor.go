// Package supervisor keeps long-lived children running without tying their
// lives to the daemon's. A child has its own session and writes straight to its
// log file, so it outlives the daemon, and the next daemon adopts it.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Spec says how to run a child.
type Spec struct {
	// Name consists of lower-case letters, digits and hyphens.
	Name string
	Path string
	// Args does not include the program's name.
	Args []string
	// Env is the whole environment. Variables with which the child could speak
	// to systemd in the daemon's name are dropped.
	Env []string
	// Ports are the TCP ports that must be free before a start and after a stop.
	Ports []int
	// StopTimeout is the time between TERM and KILL. The default is 10 seconds.
	StopTimeout time.Duration
	// Spare names descendants that outlive the child, with everything under
	// them, by patterns for the executable's base name such as
	// "containerd-shim*". It is data so that a later daemon can honour it.
	// Processes that serve a FUSE mount are always spared.
	Spare []string
	// Clear, if set, removes what earlier runs have left. It is called before each start.
	Clear func() error
}

// Status describes a child.
type Status struct {
	Name    string    `json:"name"`
	Running bool      `json:"running"`
	PID     int       `json:"pid,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	// Restarts counts the starts that followed an unrequested exit.
	Restarts int `json:"restarts"`
	// QuickExits counts consecutive short runs and failed restarts. It is 0
	// again once the child has stayed up.
	QuickExits int    `json:"quickExits"`
	LastExit   string `json:"lastExit,omitempty"`
	// Backoff is the pause between the last exit and the next start.
	Backoff time.Duration `json:"-"`
	// LastOutput is what best explains the last exit in that run's output.
	LastOutput string `json:"lastOutput,omitempty"`
}

// Exit is the end of a run that nobody asked for.
type Exit struct {
	Name   string
	Status string
}

// Options configures a Supervisor. The callbacks may be nil. They hold up the
// child's supervision while they run, and must not call Start, Stop or Close.
type Options struct {
	// RunDir holds one record for each child, and nothing else. It should be in
	// memory, where a full disk does not affect it.
	RunDir string
	LogDir string
	// Systemd puts each child in a transient scope of its own.
	Systemd bool
	OnExit  func(Exit)
	// OnError receives the failures of background work.
	OnError func(error)

	// The first restart is immediate. The next waits MinBackoff (500 ms), which
	// doubles up to MaxBackoff (30 s) until a run lasts for StableAfter (10 s).
	MinBackoff, MaxBackoff, StableAfter time.Duration
	// PortTimeout (5 s) bounds the wait for a child's ports.
	PortTimeout time.Duration
	// A log is rotated if it exceeds MaxLogSize (10 MiB) at one of the checks,
	// which are LogInterval (10 s) apart.
	MaxLogSize  int64
	LogInterval time.Duration
}

const defaultStopTimeout = 10 * time.Second

var (
	validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
	errClosed = errors.New("the supervisor is closed")
)

// Supervisor runs children. It is safe for concurrent use, but only one may use
// a RunDir at a time.
type Supervisor struct {
	opts   Options
	closed chan struct{}

	mu       sync.Mutex
	children map[string]*child
}

// New returns a Supervisor that supervises nothing yet.
func New(opts Options) *Supervisor {
	opts.MinBackoff = cmp.Or(opts.MinBackoff, 500*time.Millisecond)
	opts.MaxBackoff = cmp.Or(opts.MaxBackoff, 30*time.Second)
	opts.StableAfter = cmp.Or(opts.StableAfter, 10*time.Second)
	opts.PortTimeout = cmp.Or(opts.PortTimeout, 5*time.Second)
	opts.MaxLogSize = cmp.Or(opts.MaxLogSize, 10<<20)
	opts.LogInterval = cmp.Or(opts.LogInterval, 10*time.Second)
	if opts.OnExit == nil {
		opts.OnExit = func(Exit) {}
	}
	if opts.OnError == nil {
		opts.OnError = func(error) {}
	}
	return &Supervisor{opts: opts, closed: make(chan struct{}), children: map[string]*child{}}
}

// LogPath returns the file that receives a child's output.
func LogPath(logDir, name string) string {
	return filepath.Join(logDir, name+".log")
}

// Start makes sure that the child runs, and keeps it running until Stop or
// Close. One that already runs, even if an earlier daemon started it, is left
// alone, and spec serves its next start. One in back-off starts now. If Start
// fails, the child is tried again only if it was supervised before.
func (s *Supervisor) Start(ctx context.Context, spec Spec) error {
	spec.StopTimeout = cmp.Or(spec.StopTimeout, defaultStopTimeout)
	if err := s.command(ctx, spec.Name, func(c *child) error { return c.start(ctx, spec) }); err != nil {
		return fmt.Errorf("start %s: %w", spec.Name, err)
	}
	return nil
}

// Stop ends the child, whichever daemon started it, and what it left behind.
// It then waits for the child's ports, and clears its counters.
func (s *Supervisor) Stop(ctx context.Context, name string) error {
	if err := s.command(ctx, name, func(c *child) error { return c.stop(ctx) }); err != nil {
		return fmt.Errorf("stop %s: %w", name, err)
	}
	return nil
}

// Status describes the named child, adopted or not.
func (s *Supervisor) Status(name string) Status {
	if !validName.MatchString(name) {
		return Status{Name: name}
	}
	s.mu.Lock()
	c := cmp.Or(s.children[name], newChild(name, &s.opts))
	s.mu.Unlock()
	return c.status()
}

// Frozen reports whether a signal has stopped the child's process.
func (s *Supervisor) Frozen(name string) bool {
	stat, err := readStat(s.Status(name).PID)
	return err == nil && stat.frozen
}

// Kill ends the child's run as a crash would, so it starts again if it is supervised.
func (s *Supervisor) Kill(name string) error {
	rec, err := readRecord(s.opts.RunDir, name)
	if err != nil {
		return fmt.Errorf("kill %s: %w", name, err)
	}
	stat, err := readStat(rec.PID)
	if err != nil || !rec.alive() {
		return fmt.Errorf("kill %s: %w", name, os.ErrProcessDone)
	}
	return stat.signal(unix.SIGKILL)
}

// All describes, in name order, the children that this daemon was asked to start
// and those that an earlier one left.
func (s *Supervisor) All() []Status {
	names := recordedNames(s.opts.RunDir)
	s.mu.Lock()
	for name, c := range s.children {
		if c.wanted.Load() {
			names = append(names, name)
		}
	}
	s.mu.Unlock()
	slices.Sort(names)
	var all []Status
	for _, name := range slices.Compact(names) {
		all = append(all, s.Status(name))
	}
	return all
}

// Close ends supervision, after any Start or Stop in progress, and leaves the
// children running.
func (s *Supervisor) Close() {
	s.mu.Lock()
	if !isClosed(s.closed) {
		close(s.closed)
	}
	children := slices.Collect(maps.Values(s.children))
	s.mu.Unlock()
	for _, c := range children {
		c.turn <- struct{}{}
		c.dismissKeeper()
		c.setProcess(nil)
		<-c.turn
	}
}

// command runs do as the only command on the named child.
func (s *Supervisor) command(ctx context.Context, name string, do func(*child) error) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("the name does not match %s", validName)
	}
	s.mu.Lock()
	c := cmp.Or(s.children[name], newChild(name, &s.opts))
	s.children[name] = c
	s.mu.Unlock()

	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if isClosed(s.closed) {
		return errClosed
	}
	return do(c)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
