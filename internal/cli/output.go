package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/config"
)

// format is the value of --output.
type format string

const (
	textFormat format = "text"
	jsonFormat format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if format(value) != textFormat && format(value) != jsonFormat {
		return errors.New("use text or json")
	}
	*f = format(value)
	return nil
}

// print writes a command's result: value as JSON, or what text writes, with
// tabs lined up and control characters made harmless.
func (a *app) print(value any, text func(w io.Writer)) error {
	a.printed = true
	if a.format == jsonFormat {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	text(table)
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(a.stdout, terminal.Plain(b.String()))
	return err
}

// failure is the JSON form of an error.
type failure struct {
	Error    string        `json:"error"`
	Problems problem.List  `json:"problems,omitempty"`
	Faults   config.Faults `json:"faults,omitempty"`
}

// report explains err on standard error. A script that asked for JSON gets an
// object too, unless the command has printed its own.
func (a *app) report(err error) {
	var problems problem.List
	if errors.As(err, new(*problem.Problem)) {
		problems = problem.From(err, "", "")
	}
	var b strings.Builder
	faults, _ := errors.AsType[config.Faults](err)
	switch {
	case errors.Is(err, errShown):
	case faults != nil:
		fmt.Fprintln(&b, faults)
	case problems == nil:
		fmt.Fprintf(&b, "error: %v\n", err)
	}
	writeProblems(&b, problems)
	fmt.Fprint(a.stderr, terminal.Plain(b.String()))

	if a.format == jsonFormat && !a.printed {
		// The exit status already reports a failure, and there is nowhere to report another.
		_ = a.print(failure{Error: err.Error(), Problems: problems, Faults: faults}, nil)
	}
}

func writeProblems(w io.Writer, problems problem.List) {
	for _, p := range problems {
		fmt.Fprintf(w, "%s: %s [%s]\n", p.Severity, p.Message, p.Code)
		for line := range strings.Lines(p.Evidence) {
			fmt.Fprintf(w, "  | %s\n", strings.TrimRight(line, "\n"))
		}
		if p.Remedy != "" {
			fmt.Fprintf(w, "  fix: %s\n", p.Remedy)
		}
	}
}

// warn shows problems that do not fail the command.
func (a *app) warn(problems problem.List) {
	var b strings.Builder
	writeProblems(&b, problems)
	fmt.Fprint(a.stderr, terminal.Plain(b.String()))
}
