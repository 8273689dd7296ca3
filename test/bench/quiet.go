//go:build lab

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/test/bench/report"
)

const apiProxy = "api-proxy"

// pids returns those of the running children by name, and the daemon's as "kubetend".
func (h host) pids(ctx context.Context) (map[string]int, error) {
	out, err := h.output(ctx, "kubetend", "status", "-o", "json")
	if err != nil {
		return nil, err
	}
	type process struct {
		Name string
		PID  int
	}
	var status struct {
		Daemon   process
		Children []process
	}
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return nil, fmt.Errorf("read the status: %w", err)
	}
	pids := map[string]int{"kubetend": status.Daemon.PID}
	for _, child := range slices.DeleteFunc(status.Children, func(p process) bool { return p.PID == 0 }) {
		pids[child.Name] = child.PID
	}
	return pids, nil
}

func (t *turn) quietNode(ctx context.Context) error {
	_, err := t.coldStart(ctx, release.NewestKubernetes)
	if err == nil && t.works.has(report.Idle) {
		err = t.idleDaemon(ctx)
	}
	if err == nil && t.works.has(report.Status) {
		err = t.status(ctx)
	}
	return err
}

// status spreads its calls over more than one round of the daemon's probes.
func (t *turn) status(ctx context.Context) error {
	const calls, between = 25, 250 * time.Millisecond
	figure := report.Figure{Metric: report.Milliseconds}
	for range calls {
		if err := pause(ctx, between); err != nil {
			return err
		}
		start := time.Now()
		if err := t.hosts[0].run(ctx, "kubetend", "status"); err != nil {
			return err
		}
		figure.Values = append(figure.Values, time.Since(start).Seconds()*1000)
	}
	return t.record(report.Status, figure)
}

// idleDaemon leaves the node alone for the first and the last quarter of its time,
// and kills children in between.
func (t *turn) idleDaemon(ctx context.Context) error {
	h := t.hosts[0]
	pids, err := h.pids(ctx)
	if err != nil {
		return err
	}
	// If either is replaced, reading its figures fails, as it should.
	watched := []int{pids["kubetend"], pids[apiProxy]}
	before, err := h.watch(ctx, t.idle/4, watched)
	if err != nil {
		return err
	}
	if err := t.restartChildren(ctx, t.idle/2); err != nil {
		return err
	}
	after, err := h.watch(ctx, t.idle/4, watched)
	if err != nil {
		return err
	}
	setting := fmt.Sprintf("%g min, %d restarts", t.idle.Minutes(), t.restarts)
	figure := func(metric string, values ...float64) report.Figure {
		return report.Figure{Metric: metric, Setting: setting, Values: values}
	}
	return t.record(report.Idle,
		figure(report.DaemonBefore, before[0].memory...), figure(report.DaemonAfter, after[0].memory...), figure(report.DaemonCPU, before[0].cpu, after[0].cpu),
		figure(report.ProxyBefore, before[1].memory...), figure(report.ProxyAfter, after[1].memory...), figure(report.ProxyCPU, before[1].cpu, after[1].cpu))
}

func (t *turn) restartChildren(ctx context.Context, over time.Duration) error {
	h, start := t.hosts[0], time.Now()
	for n := range t.restarts {
		name := []string{"kubelet", "containerd"}[n%2]
		if err := h.restartChild(ctx, name); err != nil {
			return err
		}
		next := start.Add(over * time.Duration(n+1) / time.Duration(t.restarts))
		if err := pause(ctx, time.Until(next)); err != nil {
			return err
		}
	}
	return pause(ctx, time.Until(start.Add(over)))
}

func (h host) restartChild(ctx context.Context, name string) error {
	var old int
	replaced := func(ctx context.Context) error {
		pids, err := h.pids(ctx)
		if err != nil {
			return err
		}
		if pids[name] == 0 || pids[name] == old {
			return fmt.Errorf("%s has not been started", name)
		}
		old = pids[name]
		return nil
	}
	if err := await(ctx, replaced); err != nil {
		return err
	}
	if err := h.run(ctx, "kill", "-KILL", strconv.Itoa(old)); err != nil {
		return err
	}
	if err := h.run(ctx, "kubetend", "wait"); err != nil {
		return err
	}
	return await(ctx, replaced)
}
