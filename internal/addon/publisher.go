package addon

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
)

// publisher loads this node's add-ons, each in a goroutine of its own, and puts them on the board.
type publisher struct {
	*Keeper
	session *live.Session
	held    map[string]*localAddon
	connect kube.Connect
	// served is the request and the list that it has last acted on.
	served string
	// changing is that of the last [Settings].
	changing bool
	// swept is the value of served for which it has last cleaned the cache.
	swept string
}

func (p *publisher) stop() {
	for _, h := range p.held {
		h.cancel()
	}
}

// request keeps to the version that is installed, so that a new kubetend upgrades nothing.
func request(cfg config.Config, a config.Addon, installed record) source.Request {
	entry, fromCatalog := catalog.Of(a)
	switch {
	case a.State == config.Absent:
		a.Version, a.Manifests, a.Kustomize, a.Helm = installed.Version, nil, "", config.Helm{}
		return source.Request{Config: cfg, Addon: a, Own: installed.Own || !installed.installed()}
	case fromCatalog && !installed.Own:
		a.Version = cmp.Or(a.Version, installed.Version, entry.VersionFor(cfg.Version))
	case fromCatalog:
		a.Version = cmp.Or(a.Version, entry.VersionFor(cfg.Version))
	}
	return source.Request{Config: cfg, Addon: a}
}

// refresh takes in the loads that have ended, and starts those that are due.
func (p *publisher) refresh(ctx context.Context, b board, cfg config.Config, asked int) {
	occasion := manifest.Digest([]any{asked, cfg.Addons})
	operator := p.served != occasion && (p.served != "" || asked > p.rereads)
	p.served, p.rereads = occasion, asked
	old := p.held
	p.held = map[string]*localAddon{}
	for _, a := range cfg.Addons {
		r := request(cfg, a, b.records[a.Name])
		published, _ := b.entry(cfg.Name, a.Name)
		r.Local = published.FromHost
		key := manifest.Digest([]any{occasion, r.Addon, r.Own, cfg.Proxy, cfg.Artifacts})
		h := old[a.Name]
		if h == nil || h.key != key {
			h = &localAddon{key: key, retry: operator || h != nil && h.retry}
			p.load(ctx, h, r, b.records[a.Name].Applied)
		} else if delete(old, a.Name); h.due(cfg.Reload == config.ReloadAuto) {
			p.load(ctx, h, r, b.records[a.Name].Applied)
		}
		p.held[a.Name] = h
	}
	for _, h := range old {
		h.cancel()
	}
	p.sweep()
}

// sweep cleans the cache once it is known what the config needs of it.
func (p *publisher) sweep() {
	var needed []string
	for _, h := range p.held {
		if !h.done || h.err != nil {
			return
		}
		needed = append(needed, h.downloads...)
	}
	// A failure costs only space, and the next change tries again.
	if p.swept != p.served {
		p.swept, _ = p.served, p.Loader.Sweep(needed)
	}
}

// behind reports whether the add-on or any that it depends on is paused or being loaded.
// It must not get ahead of a change to those, nor an uninstall ahead of its dependants'.
func (p *publisher) behind(cfg config.Config, name string, seen map[string]bool) bool {
	if seen[name] {
		return false
	}
	if seen[name] = true; p.changing || p.isPaused(name) {
		return true
	}
	a := cfg.Addons[slices.IndexFunc(cfg.Addons, func(a config.Addon) bool { return a.Name == name })]
	if a.State == config.Absent {
		return slices.ContainsFunc(cfg.Addons, func(other config.Addon) bool { return !p.held[other.Name].done })
	}
	return !p.held[name].done || slices.ContainsFunc(a.DependsOn, func(other string) bool { return p.behind(cfg, other, seen) })
}

// publish leaves the last good entry in place of one that cannot be loaded.
func (p *publisher) publish(ctx context.Context, b board, cfg config.Config, asked int) error {
	p.refresh(ctx, b, cfg, asked)
	if len(cfg.Addons) == 0 {
		return b.takeDown(ctx, p.session, listPrefix+cfg.Name)
	}
	chunks, err := listContent(ctx, p.session)
	if err != nil {
		return err
	}
	var list []entry
	var fresh []*localAddon
	for _, a := range cfg.Addons {
		h := p.held[a.Name]
		e, listed := b.entry(cfg.Name, a.Name)
		if h.err == nil && !p.behind(cfg, a.Name, map[string]bool{}) {
			if e.Revision != h.ref.Revision || !e.among(chunks) {
				e.ref = h.ref
			}
			if h.retry && b.records[a.Name].State == Failed {
				e.Attempt = b.stored[recordPrefix+a.Name].GetResourceVersion()
			}
			e.Name, e.Version, e.Absent, e.Remove, e.DependsOn, e.Stall = a.Name, h.version, a.State == config.Absent, sorted(a.Remove), a.DependsOn, a.Stall
			if entry, known := catalog.Of(a); known {
				e.Stall = cmp.Or(e.Stall, config.Duration(entry.Stall.Duration))
			}
			e.FromHost, e.Outline = h.fromHost, h.outline
			listed, fresh = true, append(fresh, h)
		}
		if listed {
			list = append(list, e)
		}
	}
	if list == nil {
		return b.takeDown(ctx, p.session, listPrefix+cfg.Name)
	}
	// The list comes first, as content that none refers to is collected.
	if err := b.post(ctx, p.session, listPrefix+cfg.Name, list, nil); err != nil {
		return err
	}
	b.lists[cfg.Name] = list
	for _, h := range fresh {
		if h.retry = false; slices.ContainsFunc(list, func(e entry) bool { return e.ref == h.ref }) {
			err = cmp.Or(err, h.ref.store(ctx, p.session, h.data, chunks))
		}
	}
	return err
}
