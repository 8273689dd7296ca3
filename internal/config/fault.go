package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Fault is one thing that is wrong with a file. It never quotes a secret.
type Fault struct {
	File string `json:"file"`
	// Line and Column count from 1, and are 0 where they are not known.
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

// String returns the fault as file:line:column: message; fix.
func (f Fault) String() string {
	text := f.Message + "; " + f.Fix
	if f.File == "" {
		return text
	}
	return position{f.File, f.Line, f.Column}.String() + ": " + text
}

// Faults is everything that is wrong with a config, in file and line order.
type Faults []Fault //nolint:errname // Named for what it lists.

func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String()
	}
	return strings.Join(lines, "\n")
}

type position struct {
	file         string
	line, column int
}

func (p position) String() string {
	switch {
	case p.line == 0:
		return p.file
	case p.column == 0:
		return fmt.Sprintf("%s:%d", p.file, p.line)
	}
	return fmt.Sprintf("%s:%d:%d", p.file, p.line, p.column)
}

func (p position) fault(message, fix string) Fault {
	return Fault{File: p.file, Line: p.line, Column: p.column, Message: message, Fix: fix}
}

// report collects the faults of one load.
type report struct {
	files    []string // in the order in which they merge
	findings []finding
}

type finding struct {
	Fault
	about path // empty if a whole file or document could not be read
}

func (r *report) add(at position, about path, message, fix string) {
	if len(about) > 0 {
		message = about.String() + ": " + message
	}
	r.keep(at.fault(message, fix), about)
}

func (r *report) keep(f Fault, about path) {
	if !r.full() {
		r.findings = append(r.findings, finding{f, about})
	}
}

func (r *report) full() bool { return len(r.findings) >= maxFaults }

// err returns the faults that bear on the keys at or below scope, or nil.
func (r *report) err(scope path) error {
	var faults Faults
	for _, f := range r.findings {
		if f.about.within(scope) || scope.within(f.about) {
			faults = append(faults, f.Fault)
		}
	}
	slices.SortStableFunc(faults, func(a, b Fault) int {
		return cmp.Or(
			cmp.Compare(slices.Index(r.files, a.File), slices.Index(r.files, b.File)),
			cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Column, b.Column),
		)
	})
	if r.full() {
		faults = append(faults, Fault{
			Message: fmt.Sprintf("stopped at the limit of %d faults", maxFaults),
			Fix:     "correct these and check again",
		})
	}
	if len(faults) == 0 {
		return nil
	}
	return faults
}

// quote formats a value for a message. Never pass it a secret.
func quote(s string) string { return fmt.Sprintf("%.80q", s) }
