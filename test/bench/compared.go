//go:build lab

package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/test/bench/report"
)

// clock times an action until the probe's conditions have held. The action may
// return earlier or later than that, and has to succeed.
func (t *turn) clock(ctx context.Context, work string, act func(context.Context) error, until ...condition) (took time.Duration, err error) {
	t.log.Printf("%s: the clock starts", t.name(work))
	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return act(ctx) })
	group.Go(func() error {
		err := await(ctx, until...)
		took = time.Since(start)
		return err
	})
	err = group.Wait()
	return took, err
}

// found times the way from empty hosts to a cluster.
func (t *turn) found(ctx context.Context, work, version string, until ...condition) (time.Duration, error) {
	err := onEach(ctx, t.hosts, func(ctx context.Context, h host) error {
		return errors.Join(t.side.prepare(ctx, h, version), h.sync(ctx))
	})
	if err != nil {
		return 0, err
	}
	took, err := t.clock(ctx, work, func(ctx context.Context) error { return t.side.up(ctx, t.hosts, version) }, until...)
	if err != nil {
		return 0, err
	}
	return took, t.settle(ctx)
}

// coldStart leaves a node with one workload.
func (t *turn) coldStart(ctx context.Context, version string) (time.Duration, error) {
	p := t.probe()
	return t.found(ctx, report.Cold, version, p.created("first"), p.available(deployments+"first"), p.available(coreDNS))
}

// loneNode has the crashes before the power cut: kubelet counts a boot towards a
// container's back-off, and a boot makes it forget the crashes.
func (t *turn) loneNode(ctx context.Context) error {
	took, err := t.coldStart(ctx, release.NewestKubernetes)
	if err == nil {
		err = t.recordTime(ctx, report.Cold, took)
	}
	if err == nil && t.works.has(report.Crash) {
		err = t.crashes(ctx)
	}
	if err == nil && t.works.has(report.Power) {
		err = t.powerCut(ctx)
	}
	return err
}

func (t *turn) crashes(ctx context.Context) error {
	const count, between = 3, 5 * time.Second
	h, p := t.hosts[0], t.probe()
	var took time.Duration
	for n := 1; n <= count; n++ {
		if err := pause(ctx, between); err != nil {
			return err
		}
		if err := h.run(ctx, "pkill", "-KILL", "-x", "kube-apiserver"); err != nil {
			return err
		}
		start := time.Now()
		if err := await(ctx, p.ready(h)); err != nil {
			return err
		}
		took = time.Since(start)
		t.log.Printf("%s: ready %.1f s after crash %d", t.name(report.Crash), took.Seconds(), n)
	}
	return t.conclude(ctx, report.Crash, took)
}

func (t *turn) powerCut(ctx context.Context) error {
	h, p := t.hosts[0], t.probe()
	if err := h.PowerCut(ctx); err != nil {
		return err
	}
	// Boot returns as the host's init turns to its services.
	if err := h.Boot(ctx); err != nil {
		return err
	}
	resume := func(ctx context.Context) error { return t.side.resume(ctx, h) }
	took, err := t.clock(ctx, report.Power, resume, p.created("second"), p.available(deployments+"second"))
	if err != nil {
		return err
	}
	return t.conclude(ctx, report.Power, took)
}

// conclude records a time once the cluster has proved to work.
func (t *turn) conclude(ctx context.Context, work string, took time.Duration) error {
	if err := t.settle(ctx); err != nil {
		return err
	}
	return t.recordTime(ctx, work, took)
}

func (t *turn) cluster(ctx context.Context) error {
	p := t.probe()
	var until []condition
	for _, h := range t.hosts {
		until = append(until, p.ready(h))
	}
	until = append(until, p.voters(len(t.hosts)), p.nodesReady(len(t.hosts), release.NewestKubernetes))
	took, err := t.found(ctx, report.Cluster, release.NewestKubernetes, until...)
	if err != nil {
		return err
	}
	return t.recordTime(ctx, report.Cluster, took)
}

func (t *turn) upgrade(ctx context.Context) error {
	// The version before the default is built only for the long scenarios.
	from, to := lab.Versions()[0], lab.Versions()[1]
	if _, err := t.coldStart(ctx, from); err != nil {
		return err
	}
	var down time.Duration
	finished := make(chan struct{})
	group, watched := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		down, err = t.downtime(watched, finished)
		return err
	})
	group.Go(func() error {
		defer close(finished)
		if err := t.side.upgrade(watched, t.hosts[0], to); err != nil {
			return err
		}
		// A new kubelet may restart the control plane once more.
		if err := await(watched, t.probe().nodesReady(1, to)); err != nil {
			return err
		}
		return t.settle(watched)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return t.recordTime(ctx, report.Upgrade, down)
}

// downtime adds up the outages, each from a request that fails to the next that
// succeeds, until finished is closed.
func (t *turn) downtime(ctx context.Context, finished <-chan struct{}) (total time.Duration, err error) {
	p, pace := t.probe(), time.Tick(interval)
	for {
		select {
		case <-finished:
			return total, nil
		case <-pace:
		}
		start := time.Now()
		reason := p.serving(ctx)
		if reason == nil {
			continue
		}
		if err := await(ctx, p.serving); err != nil {
			return 0, err
		}
		outage := time.Since(start)
		total += outage
		t.log.Printf("%s: the API is back after %.1f s of: %v", t.name(report.Upgrade), outage.Seconds(), reason)
	}
}
