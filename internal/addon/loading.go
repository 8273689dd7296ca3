package addon

import (
	"context"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/base/delay"
)

// localAddon is one add-on of the config. Its files are read in a goroutine that
// nobody waits for, because a dead mount can block a read for good.
type localAddon struct {
	key     string // of what was asked for
	cancel  context.CancelFunc
	results chan result   // nil unless a load runs
	changed chan struct{} // closed when the files of the last load change
	result                // of the last load; zero while that is outdated
	// retry asks the elected node to try again what has failed.
	retry bool

	failures int
	retryAt  time.Time
	// pendingSince is when it began to wait for the cluster.
	pendingSince time.Time
}

type result struct {
	done      bool
	ref       ref
	version   string
	data      []byte
	fromHost  []string
	downloads []string
	outline   source.Outline
	err       error
}

// due reports whether it is time for another load. It takes in the result of one that has ended.
func (h *localAddon) due(followFiles bool) bool {
	if h.results != nil {
		select {
		case h.result = <-h.results:
			if h.results, h.failures = nil, h.failures+1; h.err == nil {
				h.failures = 0
			}
			h.retryAt = time.Now().Add(backoff(h.failures + 2))
		default:
		}
		return false
	}
	select {
	case <-h.changed:
		if followFiles {
			return true
		}
	default:
	}
	return h.err != nil && time.Now().After(h.retryAt)
}

// load starts to read an add-on's sources. applied is the package in force, if any.
func (p *publisher) load(ctx context.Context, h *localAddon, r source.Request, applied ref) {
	if h.cancel != nil {
		h.cancel()
	}
	results, changed := make(chan result, 1), make(chan struct{})
	ctx, h.cancel = context.WithCancel(ctx)
	h.results, h.changed = results, changed
	go func() {
		loaded, err := p.Loader.Load(ctx, r)
		if err == nil {
			err = p.keepChart(ctx, loaded, applied)
		}
		if err == nil {
			// A patch that does not fit is this node's to report.
			_, err = loaded.Plan(catalog.Facts{PodCIDRs: r.Config.Network.PodCIDRs})
		}
		var data []byte
		if err == nil {
			data, err = source.Compress(loaded.Package)
		}
		results <- result{true, refOf(loaded.Revision, data), r.Addon.Version, data, loaded.FromHost, loaded.Downloads, loaded.Outline, err}
		p.session.Wake()
		if awaitChange(ctx, loaded.Stamps) {
			close(changed)
		}
	}()
}

// keepChart reuses the applied rendering of a chart whose inputs are unchanged.
// Otherwise it carries over the passwords that the chart generated.
func (p *publisher) keepChart(ctx context.Context, next source.Loaded, applied ref) error {
	if next.Chart == "" || applied == (ref{}) {
		return nil
	}
	old, err := applied.fetch(ctx, p.connect)
	switch files := next.Files; {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
	case old.Chart == next.Chart:
		files[catalog.ChartFile] = old.Files[catalog.ChartFile]
	default:
		files[catalog.ChartFile], err = next.Generated.Keep(files[catalog.ChartFile], old.Files[catalog.ChartFile])
	}
	return err
}

// awaitChange waits until the files have changed and then stayed the same for a
// round, so that none is read half written.
func awaitChange(ctx context.Context, read source.Stamps) bool {
	for before := read; len(read) > 0; {
		if delay.Sleep(ctx, round) != nil {
			return false
		}
		now := read.Now()
		if !maps.Equal(now, read) && maps.Equal(now, before) {
			return true
		}
		before = now
	}
	return false
}
