package announce

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// doubt is how long a problem that may only be out of sight is held to be there.
// A new daemon has to bring the node up, and wait for its slowest check's next
// round, before it knows all that the last one did.
const doubt = 3 * time.Minute

// ledger turns lists of problems into news. It goes by their codes, as messages
// change with times and sizes. It has no I/O and no clock.
type ledger struct {
	standing map[problem.Code]standing
	// queue has at most two items for each code, however long the API is down.
	queue []news
}

type standing struct {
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

// observe reports whether there is news. While a job runs, probes and checks rest,
// so with busy set a problem's absence says little.
func (l *ledger) observe(problems problem.List, busy bool, now time.Time) (changed bool) {
	byCode := map[problem.Code]problem.List{}
	for _, p := range problems {
		byCode[p.Code] = append(byCode[p.Code], p)
	}
	tell := func(code problem.Code, gone bool, text string) {
		l.enqueue(news{code, gone, text, 1, now, now})
		changed = true
	}
	for _, code := range l.codes() {
		if s := l.standing[code]; byCode[code] == nil && (s.most > 0 && !busy || now.Sub(s.seen) >= doubt) {
			delete(l.standing, code)
			tell(code, true, "this problem is gone")
		}
	}
	for _, code := range slices.Sorted(maps.Keys(byCode)) {
		s, known := l.standing[code]
		list := byCode[code]
		if !known || s.most > 0 && len(list) > s.most {
			tell(code, false, describe(list))
		}
		l.standing[code] = standing{max(s.most, len(list)), now}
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
func (l *ledger) enqueue(n news) {
	if i := slices.IndexFunc(l.queue, func(o news) bool { return o.code == n.code && o.gone == n.gone }); i >= 0 {
		n.count, n.first = n.count+l.queue[i].count, l.queue[i].first
		l.queue = slices.Delete(l.queue, i, i+1)
	}
	l.queue = append(l.queue, n)
}

// take empties the queue.
func (l *ledger) take() (taken []news) {
	taken, l.queue = l.queue, nil
	return taken
}

// putBack returns items to the head of the queue.
func (l *ledger) putBack(items []news) {
	for _, n := range slices.Concat(items, l.take()) {
		l.enqueue(n)
	}
}

// inherit takes the codes that an earlier daemon has announced, so that none is announced again.
func (l *ledger) inherit(codes []problem.Code, now time.Time) {
	for _, code := range codes {
		came := slices.IndexFunc(l.queue, func(n news) bool { return n.code == code && !n.gone })
		if came < 0 {
			l.standing[code] = standing{seen: now}
		} else if l.queue[came].count--; l.queue[came].count == 0 {
			l.queue = slices.Delete(l.queue, came, came+1)
		}
	}
}

func (l *ledger) codes() []problem.Code { return slices.Sorted(maps.Keys(l.standing)) }
