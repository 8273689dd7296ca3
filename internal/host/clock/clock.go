// Package clock remembers the last time that a node has seen, and so tells when
// the host's clock has gone back.
package clock

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeBehind is the problem of a clock that reads earlier than it once did.
const CodeBehind problem.Code = "clock-behind"

// slack allows for the steps that a time service makes. Certificates are dated as far back.
const slack = 5 * time.Minute

// Clock is the host's, with its record.
type Clock struct {
	Path string
	Now  func() time.Time
	Set  func(time.Time) error
}

// Host returns this host's.
func Host() Clock {
	return Clock{layout.TimeFile, time.Now, func(t time.Time) error { return unix.Settimeofday(new(unix.NsecToTimeval(t.UnixNano()))) }}
}

// Seen returns the last time noted. A damaged record is none.
func (c Clock) Seen() time.Time {
	text, _ := os.ReadFile(c.Path)
	seen, _ := time.Parse(time.RFC3339, strings.TrimSpace(string(text)))
	return seen
}

// Note records the time, unless that would move the record on by less than the slack.
func (c Clock) Note() error {
	if now := c.Now(); now.After(c.Seen().Add(slack)) {
		return durable.WriteFile(c.Path, []byte(now.UTC().Format(time.RFC3339)+"\n"), 0o644)
	}
	return nil
}

// Check fails while the clock is behind the record.
func (c Clock) Check() error {
	seen, now := c.Seen(), c.Now()
	if !now.Before(seen.Add(-slack)) {
		return nil
	}
	return &problem.Problem{
		Code: CodeBehind, Severity: problem.Error,
		Message:  "the clock is earlier than a time that this node has seen, so it issues no certificates",
		Evidence: fmt.Sprintf("It reads %s, and has read %s.", now.UTC().Format("2006-01-02T15:04Z"), seen.Format(time.RFC3339)),
		Remedy:   "set the clock, or host.advanceClock on a host with no time source; if the later time was false, run 'kubetend clock forget'",
	}
}

// Advance sets a clock that is behind to the record, and reports whether it was.
func (c Clock) Advance() (bool, error) {
	if c.Check() == nil {
		return false, nil
	}
	if err := c.Set(c.Seen()); err != nil {
		return false, fmt.Errorf("advance the clock: %w", err)
	}
	return true, nil
}

// Forget drops the record, and reports whether it was ahead of the clock.
func (c Clock) Forget() (bool, error) {
	if !c.Seen().After(c.Now()) {
		return false, nil
	}
	return true, durable.Remove(c.Path)
}
