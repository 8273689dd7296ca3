package addon

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

const defaultStall = 10 * time.Minute

// stallLimit is how long an add-on may show no progress.
func stallLimit(configured config.Duration) time.Duration {
	return cmp.Or(time.Duration(configured), defaultStall)
}

func noProgress(limit time.Duration, reason string) string {
	return fmt.Sprintf("no progress for %s: %s", limit, reason)
}

// progress tells a slow add-on from a stuck one. Flapping between findings that
// were seen before is not progress.
type progress struct {
	seen   map[string]bool
	fewest int
	moved  time.Time
}

// idle returns for how long the findings have shown no progress.
func (p *progress) idle(found []manifest.Finding) time.Duration {
	if p.seen == nil || len(found) == 0 {
		*p = progress{map[string]bool{}, len(found), time.Now()}
	}
	if len(found) < p.fewest || p.fewest == 0 {
		p.fewest, p.moved = len(found), time.Now()
	}
	for _, f := range found {
		if key := f.About + f.Reason; !p.seen[key] {
			p.seen[key], p.moved = true, time.Now()
		}
	}
	return time.Since(p.moved)
}
