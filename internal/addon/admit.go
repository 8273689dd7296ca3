package addon

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// install keeps what is in force, and puts what is wanted in its place once that may begin.
func (p *pass) install(ctx context.Context) (o outcome) {
	r := &p.record
	r.DependsOn = p.want.DependsOn
	if u := r.Upgrade; (u.State == UpgradeWaiting || u.State == UpgradeRefused) && u.To != p.want.Version {
		r.Upgrade = Upgrade{}
	}
	if r.Applied.Revision == p.want.Revision && r.Removal == "" {
		if chunks, err := listContent(ctx, p.session); err == nil && !r.Applied.among(chunks) {
			r.Applied = p.want.ref
		}
		r.Outline = p.want.Outline
		return outcome{found: p.maintain(ctx)}
	}

	next, unusable := p.plan(ctx, p.want.ref)
	if next == nil {
		return outcome{found: slices.Concat(unusable, curable(p.maintain(ctx)))}
	}
	if o.held = slices.Concat(p.admitOrigin(ctx, next), p.admitSources(next)); o.held != nil {
		o.found = p.maintain(ctx)
		return o
	}
	o.waitsFor = slices.DeleteFunc(slices.Clone(p.want.DependsOn), p.serves)
	upgrades := r.installed() && r.Version != "" && p.want.Version != "" && r.Version != p.want.Version
	if len(o.waitsFor) > 0 {
		o.held = []manifest.Finding{{Reason: "waits for " + strings.Join(o.waitsFor, ", ")}}
	} else {
		o.waitsFor = nil
	}
	if o.held != nil || upgrades {
		p.next = next
		if o.found = p.maintain(ctx); !upgrades {
			o.found = curable(o.found)
		}
	}
	if upgrades {
		p.upgrading.Lock()
		o.held = p.admitUpgrade(ctx, o, next)
		if o.held == nil {
			o.found = p.begin(ctx, next)
		}
		p.upgrading.Unlock()
	} else if o.held == nil {
		o.found = p.begin(ctx, next)
	}
	if o.held == nil && o.found == nil {
		o.found = p.maintain(ctx)
	}
	return o
}

// curable is for what is wrong with a package whose successor is on its way.
func curable(found []manifest.Finding) []manifest.Finding {
	for i := range found {
		found[i].Final = false
	}
	return found
}

// admitOrigin refuses to put an add-on in the place of a different one of the same name.
func (p *pass) admitOrigin(ctx context.Context, next *plan) (held []manifest.Finding) {
	switch r := p.record; {
	case r.installed() && r.Own != next.own:
		return []manifest.Finding{{
			Reason: "it cannot change between the catalogue's and one with sources of its own", Final: true,
			Detail: "put your manifests in an add-on of another name, or uninstall it first",
		}}
	case r.installed() || next.own || p.want.Version == "":
		return nil
	}
	entry, _ := catalog.Find(p.name)
	failure := p.tries.attempt("what is installed", func() error {
		for _, d := range slices.Concat(next.stages...) {
			running, err := p.runningVersion(ctx, d)
			if err != nil {
				return err
			}
			if refusal := checkPath(running, p.want.Version, entry.OneMinorAtATime); running != "" && refusal != "" {
				held = append(held, manifest.Finding{About: d.id.String(), Reason: refusal, Final: true})
			}
		}
		return nil
	})
	return append(failure, held...)
}

// admitSources refuses a change that would prune objects because their source is gone or has been emptied.
func (p *pass) admitSources(next *plan) []manifest.Finding {
	lost := p.want.Outline.Lost(p.record.Outline)
	if lost == nil || !p.record.installed() || slices.Contains(p.want.Remove, config.RemoveSources) {
		return nil
	}
	pruned := slices.DeleteFunc(p.inventory.list(), func(it item) bool { return it.Kept || next.claims[it.ID] || p.claimedByOther(p.name, it.ID) })
	if len(pruned) == 0 {
		return nil
	}
	return []manifest.Finding{{
		Reason: fmt.Sprintf("%s is gone or empty, and %d objects would go with it, such as %s", strings.Join(lost, " and "), len(pruned), pruned[0]),
		Detail: "put it back, or set remove: [sources]", Final: true,
	}}
}

// runningVersion tells by its image the version of a workload that someone else has installed, or returns "".
func (p *pass) runningVersion(ctx context.Context, d desired) (string, error) {
	if d.id.Rank() != manifest.Workload {
		return "", nil
	}
	wanted := &manifest.Object{}
	if err := wanted.UnmarshalJSON(d.json); err != nil {
		return "", err
	}
	old, err := p.session.Get(ctx, wanted)
	if old == nil {
		return "", err
	}
	for _, image := range manifest.Images([]*manifest.Object{wanted}) {
		for _, running := range manifest.Images([]*manifest.Object{old.DeepCopy()}) {
			name, tag, _ := strings.Cut(path.Base(running), ":")
			if _, err := version.ParseSemantic(tag); err == nil && path.Base(image) == name+":"+p.want.Version {
				return tag, nil
			}
		}
	}
	return "", nil
}

// serves reports whether a dependency is ready, and has got any change that is asked of it.
func (p *pass) serves(name string) bool {
	r := p.board.records[name]
	return r.Ready && slices.Equal(r.Seen, p.wants[name].tokens) && (r.State == Ready || r.State == Conflict || r.State == Unlisted)
}

// begin puts the wanted package in force.
func (p *pass) begin(ctx context.Context, next *plan) []manifest.Finding {
	r := &p.record
	r.Applied, r.Own, r.Version, r.Removal = p.want.ref, next.own, cmp.Or(p.want.Version, r.Version), ""
	r.Ready, r.Seen, r.Outline = false, p.want.tokens, p.want.Outline
	r.set(Progressing, "its objects are being applied")
	clear(p.tries)
	p.progress = progress{}
	return p.saveFirst(ctx)
}

// admitUpgrade says what holds an upgrade back. If nothing does, it marks it as running.
func (p *pass) admitUpgrade(ctx context.Context, o outcome, next *plan) []manifest.Finding {
	r := &p.record
	u := Upgrade{From: r.Version, To: p.want.Version, State: UpgradeWaiting}
	held := o.held
	wait := func(reason string) {
		held = append(held, manifest.Finding{Reason: fmt.Sprintf("the upgrade to %s waits %s", u.To, reason)})
	}
	// The pass's own board may be from before another's upgrade began.
	now, err := readBoard(ctx, p.session)
	others := slices.DeleteFunc(now.names(), func(name string) bool { return name == p.name || now.records[name].Upgrade.State != UpgradeRunning })
	entry, _ := catalog.Find(p.name)
	switch refusal := checkPath(u.From, u.To, entry.OneMinorAtATime && !next.own); {
	case refusal != "":
		u.State, held = UpgradeRefused, []manifest.Finding{{Reason: refusal, Final: true}}
	case len(o.found) > 0:
		wait("until " + u.From + " is healthy")
	case err != nil:
		wait("for the other add-ons' records")
	case len(others) > 0:
		wait("for that of " + others[0])
	case p.cluster.LockHolder != "":
		wait("until " + p.cluster.LockHolder + " has released the disruption lock")
	case held == nil:
		u.State = UpgradeRunning
	}
	if r.Upgrade.State != UpgradeRunning || held == nil {
		r.Upgrade = u
	}
	return held
}

// checkPath says why there is no way from one version to another, or returns "".
func checkPath(from, to string, oneMinorAtATime bool) string {
	old, errOld := version.ParseSemantic(from)
	next, errNext := version.ParseSemantic(to)
	switch {
	case errOld != nil || errNext != nil:
		return fmt.Sprintf("%s and %s cannot be compared", from, to)
	case next.LessThan(old):
		return fmt.Sprintf("%s is installed, and is not downgraded to %s; set its version back", from, to)
	case oneMinorAtATime && (next.Major() != old.Major() || next.Minor() > old.Minor()+1):
		return fmt.Sprintf("%s is installed, and upstream allows no skipping to %s; go to v%d.%d first", from, to, old.Major(), old.Minor()+1)
	}
	return ""
}
