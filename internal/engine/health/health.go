// Package health runs probes in parallel and waits for them to pass. A wait
// always reports which probes still fail.
package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// The problem codes of components.
const (
	Unhealthy problem.Code = "component-unhealthy"
	Crashing  problem.Code = "component-crashing"
)

// probeTimeout bounds each check.
const probeTimeout = 3 * time.Second

// Probe checks one component.
type Probe struct {
	Name string
	// After names an earlier probe that must pass first. While that one fails,
	// this one is not run, so that only the cause is reported.
	After string
	// Check returns nil, or what is wrong. A problem's message must stay the
	// same while its cause does, as a new message counts as progress; what
	// varies goes in the evidence. The code Crashing ends a wait at once.
	Check func(context.Context) error
}

// Result is what a probe found.
type Result struct {
	Name    string
	Healthy bool
	// Problem is nil for a healthy component and for one that was not probed.
	Problem *problem.Problem
}

// Report holds the results in the order of the probes.
type Report []Result

// Healthy reports whether every probe passed.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r, func(result Result) bool { return !result.Healthy })
}

// Problems returns what the probes found.
func (r Report) Problems() problem.List {
	var list problem.List
	for _, result := range r {
		if result.Problem != nil {
			list = append(list, *result.Problem)
		}
	}
	return list
}

// Run runs the probes in parallel.
func Run(ctx context.Context, probes []Probe) Report {
	report := make(Report, len(probes))
	done := make([]chan struct{}, len(probes))
	var wg sync.WaitGroup
	for i, probe := range probes {
		report[i].Name, done[i] = probe.Name, make(chan struct{})
		first := slices.IndexFunc(probes[:i], func(p Probe) bool { return p.Name == probe.After })
		wg.Go(func() {
			defer close(done[i])
			if first >= 0 {
				if <-done[first]; !report[first].Healthy {
					return
				}
			}
			report[i].Problem = probe.run(ctx)
			report[i].Healthy = report[i].Problem == nil
		})
	}
	wg.Wait()
	return report
}

func (p Probe) run(ctx context.Context) *problem.Problem {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := p.Check(ctx)
	if err == nil {
		return nil
	}
	if found, ok := errors.AsType[*problem.Problem](err); ok {
		return found
	}
	return Failing(p.Name+" does not pass its check", err.Error(), "see 'kubetend logs'")
}

// Failing describes a component that is not healthy but may become so.
func Failing(message, evidence, remedy string) *problem.Problem {
	return &problem.Problem{Code: Unhealthy, Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy}
}

// CrashLoop describes a component that exits each time it is started.
func CrashLoop(name, exit, output, remedy string) *problem.Problem {
	return &problem.Problem{
		Code: Crashing, Severity: problem.Error,
		Message: fmt.Sprintf("%s keeps exiting (%s)", name, exit), Evidence: output, Remedy: remedy,
	}
}

// IsCrashLoop reports whether a problem is the [CrashLoop] of the named component.
func IsCrashLoop(p problem.Problem, name string) bool {
	return p.Code == Crashing && strings.HasPrefix(p.Message, name+" ")
}
