package announce

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// absenceGrace is how long a problem still counts as present when the node may
// just not have checked for it. A new daemon has to start the node and run its
// slowest check before it knows every problem that the last one knew.
const absenceGrace = 3 * time.Minute

// tracker turns lists of problems into news. It goes by their codes, as messages
// change with times and sizes. It has no I/O and no clock.
type tracker struct {
	active map[problem.Code]active
	// queue has at most two items for each code, however long the API is down.
	queue []news
}

type active struct {
	// most is the most problems of the code that there have been at once. It is 0
	// for one that only an earlier daemon has seen.
	most int
	seen time.Time
}

// news is that a problem has come or gone, once or more often.
type news struct {
	code        problem.Code
	gone        bool
	text        string
	count       int32
	first, last time.Time
}

// observe reports whether there is news. Probes and checks do not run during a job,
// so with busy set a missing problem may still be there.
func (t *tracker) observe(problems problem.List, busy bool, now time.Time) (changed bool) {
	byCode := map[problem.Code]problem.List{}
	for _, p := range problems {
		byCode[p.Code] = append(byCode[p.Code], p)
	}
	tell := func(code problem.Code, gone bool, text string) {
		t.enqueue(news{code, gone, text, 1, now, now})
		changed = true
	}
	for _, code := range t.codes() {
		if s := t.active[code]; byCode[code] == nil && (s.most > 0 && !busy || now.Sub(s.seen) >= absenceGrace) {
			delete(t.active, code)
			tell(code, true, "this problem is gone")
		}
	}
	for _, code := range slices.Sorted(maps.Keys(byCode)) {
		s, known := t.active[code]
		list := byCode[code]
		if !known || s.most > 0 && len(list) > s.most {
			tell(code, false, describe(list))
		}
		t.active[code] = active{max(s.most, len(list)), now}
	}
	return changed
}

// describe leaves out the evidence, which quotes logs that only root may read.
func describe(list problem.List) string {
	text := strings.ReplaceAll(list.Error(), "\n", "; ")
	if first := list[0]; first.Remedy != "" {
		text += ". Remedy: " + first.Remedy
	}
	return text
}

// enqueue folds an item into an earlier one of its kind.
func (t *tracker) enqueue(n news) {
	if i := slices.IndexFunc(t.queue, func(o news) bool { return o.code == n.code && o.gone == n.gone }); i >= 0 {
		n.count, n.first = n.count+t.queue[i].count, t.queue[i].first
		t.queue = slices.Delete(t.queue, i, i+1)
	}
	t.queue = append(t.queue, n)
}

// take empties the queue.
func (t *tracker) take() (taken []news) {
	taken, t.queue = t.queue, nil
	return taken
}

// putBack returns items to the head of the queue.
func (t *tracker) putBack(items []news) {
	for _, n := range slices.Concat(items, t.take()) {
		t.enqueue(n)
	}
}

// inherit takes the codes that an earlier daemon has announced, so that none is announced again.
func (t *tracker) inherit(codes []problem.Code, now time.Time) {
	for _, code := range codes {
		came := slices.IndexFunc(t.queue, func(n news) bool { return n.code == code && !n.gone })
		if came < 0 {
			t.active[code] = active{seen: now}
		} else if t.queue[came].count--; t.queue[came].count == 0 {
			t.queue = slices.Delete(t.queue, came, came+1)
		}
	}
}

func (t *tracker) codes() []problem.Code { return slices.Sorted(maps.Keys(t.active)) }
