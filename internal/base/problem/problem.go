// Package problem describes what is wrong with a node in a form that both
// people and programs can act on.
package problem

import (
	"errors"
	"slices"
	"strings"
)

// Code identifies a kind of problem. Codes are stable: scripts match on them,
// and a preflight check is waived by its code.
type Code string

// Severity says whether a problem keeps the node from working.
type Severity string

// The severities.
const (
	Warning Severity = "warning"
	Error   Severity = "error"
)

// Problem is one finding. A *Problem is an error, so that it can travel up a
// call chain and keep its remedy.
type Problem struct { //nolint:errname // It is as often a finding as an error.
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	// Evidence quotes what was seen, such as a component's last log lines.
	Evidence string `json:"evidence,omitempty"`
	Remedy   string `json:"remedy"`
}

func (p *Problem) Error() string { return p.Message }

// List is several problems found together, as one error.
type List []Problem //nolint:errname // Named for what it lists.

func (l List) Error() string { return errors.Join(l.Unwrap()...).Error() }

// Unwrap lets errors.As reach each problem.
func (l List) Unwrap() []error {
	errs := make([]error, len(l))
	for i := range l {
		errs[i] = &l[i]
	}
	return errs
}

// Blocking reports whether any problem in the list is an error.
func (l List) Blocking() bool {
	return slices.ContainsFunc(l, func(p Problem) bool { return p.Severity == Error })
}

// From returns the problems that err carries. An error that carries none
// becomes a single problem with the given code and remedy.
func From(err error, code Code, remedy string) List {
	if list, ok := errors.AsType[List](err); ok {
		return list
	}
	if p, ok := errors.AsType[*Problem](err); ok {
		return List{*p}
	}
	return List{{Code: code, Severity: Error, Message: err.Error(), Remedy: remedy}}
}

// Quote joins the messages and evidence of problems, for use as another problem's evidence.
func Quote(problems List) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, strings.TrimSpace(p.Message+"\n"+p.Evidence))
	}
	return strings.Join(lines, "\n")
}

// Has reports whether an error is a problem with that code.
func Has(err error, code Code) bool {
	p, ok := errors.AsType[*Problem](err)
	return ok && p.Code == code
}
