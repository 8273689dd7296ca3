//go:build lab

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/test/bench/report"
)

// scenario measures works that can share their hosts.
type scenario struct {
	works []string
	hosts int
	// pairs is how many turns each side gets. Without it, kubetend alone gets one.
	pairs int
	play  func(*turn, context.Context) error
}

func scenarios() []scenario {
	return []scenario{
		{works: []string{report.Size}, play: (*turn).binary},
		{works: []string{report.Cold, report.Crash, report.Power}, hosts: 1, pairs: 5, play: (*turn).loneNode},
		{works: []string{report.Upgrade}, hosts: 1, pairs: 3, play: (*turn).upgrade},
		{works: []string{report.Cluster}, hosts: 3, pairs: 5, play: (*turn).cluster},
		{works: []string{report.Import}, hosts: 1, play: (*turn).largeImport},
		{works: []string{report.Backup, report.Restore}, hosts: 1, play: (*turn).largeDatastore},
		{works: []string{report.Status, report.Idle}, hosts: 1, play: (*turn).quietNode},
	}
}

// bench is one run of the command.
type bench struct {
	options
	bin     string
	lab     *lab.Lab
	run     report.Run
	results report.Results
	log     *log.Logger
}

// turn is one side's play of a scenario, on fresh hosts.
type turn struct {
	*bench
	side   side
	number int
	hosts  []host
	// settled counts the calls of settle.
	settled int
}

// measure adds to results. A turn that fails does not stop the others, as a run takes hours.
func measure(ctx context.Context, o options, results report.Results) error {
	self, errSelf := os.Executable()
	cache, errCache := lab.DefaultCache()
	err := errors.Join(errSelf, errCache, os.MkdirAll(o.out, 0o755))
	if err != nil {
		return err
	}
	b := &bench{options: o, bin: filepath.Dir(self), results: results, log: log.New(os.Stderr, "", log.Ltime|log.Lmicroseconds)}
	if b.lab, err = lab.Open(cache, lab.TestName, b.bin); err != nil {
		return err
	}
	if err := b.lab.Prepared(); err != nil {
		return err
	}
	if b.run, err = describeRun(ctx, b.bin); err != nil {
		return err
	}
	lock := cache.TestLock()
	if _, err := lock.TryLockContext(ctx, interval); err != nil {
		return fmt.Errorf("wait for a test's lab: %w", err)
	}
	defer lock.Close()

	var failed []string
	for _, s := range scenarios() {
		for _, t := range b.turns(s) {
			name := t.name(s.works[0])
			if err := t.take(ctx, s); err != nil {
				b.log.Printf("%s failed: %v", name, err)
				failed = append(failed, name)
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
	}
	if failed != nil {
		return fmt.Errorf("these turns failed: %s; see %s", strings.Join(failed, ", "), filepath.Join(o.out, "logs"))
	}
	return nil
}

// turns lists those that were asked for. The sides alternate in going first.
func (b *bench) turns(s scenario) (turns []*turn) {
	if !slices.ContainsFunc(s.works, b.works.has) {
		return nil
	}
	sides, pairs := []side{kubetend{}, stock{}}, s.pairs
	if pairs == 0 {
		sides, pairs = sides[:1], 1
	} else if b.pairs > 0 {
		pairs = b.pairs
	}
	for n := range pairs {
		for _, side := range sides {
			if b.sides.has(side.name()) {
				turns = append(turns, &turn{bench: b, side: side, number: n + 1})
			}
		}
		slices.Reverse(sides)
	}
	return turns
}

func (t *turn) name(work string) string {
	return fmt.Sprintf("%s-%s-%d", work, t.side.name(), t.number)
}

func (t *turn) take(ctx context.Context, s scenario) error {
	if s.hosts == 0 {
		return s.play(t, ctx)
	}
	limit := t.timeout
	if slices.Contains(s.works, report.Idle) && t.works.has(report.Idle) {
		limit += t.idle
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// A run that was killed has left its lab.
	if err := t.lab.Down(ctx); err != nil {
		return err
	}
	if err := t.lab.Up(ctx, s.hosts); err != nil {
		return err
	}
	var err error
	if t.hosts, err = hostsOf(t.lab); err == nil {
		err = s.play(t, ctx)
	}
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		dir := filepath.Join(t.out, "logs", t.name(s.works[0]))
		err = errors.Join(err, os.RemoveAll(dir), t.lab.SaveLogs(ctx, dir))
	}
	return errors.Join(err, t.lab.Down(ctx))
}

// record saves figures at once, unless their work only served to set up another.
func (t *turn) record(work string, figures ...report.Figure) error {
	if !t.works.has(work) {
		return nil
	}
	for _, f := range figures {
		t.log.Printf("%s: %s", t.name(work), f)
		t.results.Add(work, t.side.name(), t.run, f)
	}
	data, err := t.results.JSON()
	if err != nil {
		return err
	}
	return durable.WriteFile(t.resultsFile(), data, 0o644)
}

// recordTime also saves each host's timeline, if the side has one.
func (t *turn) recordTime(ctx context.Context, work string, took time.Duration) error {
	if !t.works.has(work) {
		return nil
	}
	for _, h := range t.hosts {
		timeline, err := t.side.timeline(ctx, h)
		if timeline != "" {
			err = durable.WriteFile(filepath.Join(t.out, "timelines", t.name(work)+"-"+h.Name+".jsonl"), []byte(timeline), 0o644)
		}
		if err != nil {
			return err
		}
	}
	return t.record(work, report.Figure{Metric: report.Seconds, Values: []float64{took.Seconds()}})
}
