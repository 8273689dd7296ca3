package operation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Point is a place in an operation: just before a step, or just after its work
// and before the journal knows of it.
type Point struct {
	Operation string `json:"operation"`
	Step      string `json:"step"`
	After     bool   `json:"after,omitempty"`
}

const afterSuffix = ":after"

// ParsePoint reads OPERATION/STEP or OPERATION/STEP:after.
func ParsePoint(text string) (Point, error) {
	place, after := strings.CutSuffix(text, afterSuffix)
	op, step, _ := strings.Cut(place, "/")
	if op == "" || step == "" {
		return Point{}, fmt.Errorf("%q is not OPERATION/STEP or OPERATION/STEP%s", text, afterSuffix)
	}
	return Point{op, step, after}, nil
}

func (p Point) String() string {
	if p.After {
		return p.Operation + "/" + p.Step + afterSuffix
	}
	return p.Operation + "/" + p.Step
}

// Breakpoint holds an operation at a point until it is cleared.
type Breakpoint struct {
	Point
	// Crash makes the daemon kill itself there instead, once.
	Crash bool `json:"crash,omitempty"`
}

// Breakpoints is the file that holds the breakpoints. Being a file, they can be
// set before a daemon runs and they outlast a reboot.
type Breakpoints struct{ Path string }

// List returns the breakpoints that are set.
func (b Breakpoints) List() ([]Breakpoint, error) {
	list := []Breakpoint{}
	data, err := os.ReadFile(b.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return list, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s ('kubetend debug break clear --all' removes it): %w", b.Path, err)
	}
	return list, nil
}

// Set adds a breakpoint, and reports whether that changed anything.
func (b Breakpoints) Set(breakpoint Breakpoint) (bool, error) {
	list, err := b.List()
	if err != nil || slices.Contains(list, breakpoint) {
		return false, err
	}
	return true, b.write(append(without(list, breakpoint.Point), breakpoint))
}

// Clear removes a breakpoint, and reports whether there was one.
func (b Breakpoints) Clear(at Point) (bool, error) {
	list, err := b.List()
	rest := without(list, at)
	if err != nil || len(rest) == len(list) {
		return false, err
	}
	return true, b.write(rest)
}

// ClearAll removes every breakpoint, and reports whether there were any.
func (b Breakpoints) ClearAll() (bool, error) {
	_, err := os.Stat(b.Path)
	return err == nil, b.write(nil)
}

func without(list []Breakpoint, at Point) []Breakpoint {
	return slices.DeleteFunc(slices.Clone(list), func(b Breakpoint) bool { return b.Point == at })
}

func (b Breakpoints) write(list []Breakpoint) error {
	if len(list) == 0 {
		return durable.Remove(b.Path)
	}
	data, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return durable.WriteFile(b.Path, data, 0o600)
}

// hold returns once no breakpoint is set at the point. It calls held if it has to wait.
func (b Breakpoints) hold(ctx context.Context, at Point, held func()) error {
	for first := true; ; first = false {
		list, err := b.List()
		i := slices.IndexFunc(list, func(b Breakpoint) bool { return b.Point == at })
		switch {
		case i < 0:
			return err
		case list[i].Crash:
			if _, err := b.Clear(at); err != nil {
				return err
			}
			return unix.Kill(os.Getpid(), unix.SIGKILL)
		case first:
			held()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// inUse also counts a file that cannot be read, which the next hold reports.
func (b Breakpoints) inUse() bool {
	set, err := b.List()
	return err != nil || len(set) > 0
}
