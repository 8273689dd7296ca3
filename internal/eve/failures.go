package eve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
)

// CodeChoreFailed is the problem of a chore that has no code of its own.
const CodeChoreFailed problem.Code = "eve-failed"

// grace is how long a fault may last unreported, such as that of a file that is being written.
const grace = 3 * time.Second

// failures has the last error of each chore.
type failures struct {
	mu      sync.Mutex
	byChore map[string]error
}

func (f *failures) set(chore string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byChore == nil {
		f.byChore = map[string]error{}
	}
	f.byChore[chore] = err
}

func (f *failures) list() (list problem.List) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, chore := range slices.Sorted(maps.Keys(f.byChore)) {
		if err := f.byChore[chore]; err != nil {
			list = append(list, problem.From(err, CodeChoreFailed, "remove the cause; kubetend keeps trying")...)
		}
	}
	return list
}

func (f *failures) check() upkeep.Check {
	return upkeep.Check{Name: "eve-chores", Every: tick, Grace: grace, Detect: func(context.Context) error {
		if list := f.list(); list != nil {
			return list
		}
		return nil
	}}
}
