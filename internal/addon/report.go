package addon

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// report is the statuses for one config and one request.
type report struct {
	key      string
	statuses Statuses
}

func keyOf(cfg config.Config, asked int) string { return fmt.Sprint(cfg.Digest(), asked) }

// Statuses returns the cluster's add-ons. It never shows as settled what the
// keeper has yet to look at.
func (k *Keeper) Statuses() Statuses {
	settings := k.Settings()
	cfg := settings.Config
	k.mu.Lock()
	defer k.mu.Unlock()
	if !settings.Active {
		return nil
	}
	if k.report.key == keyOf(cfg, k.asked) {
		return k.report.statuses
	}
	all := slices.Clone(k.report.statuses)
	for _, a := range cfg.Addons {
		s := all.find(a.Name)
		s.Name, s.Required, s.DependsOn = a.Name, !a.BestEffort, a.DependsOn
		s.set(Pending, "this node has yet to publish it")
		all = append(slices.DeleteFunc(all, func(old Status) bool { return old.Name == a.Name }), s)
	}
	slices.SortFunc(all, func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (k *Keeper) post(r report) {
	k.mu.Lock()
	before := k.report
	k.report = r
	k.mu.Unlock()
	for _, s := range r.statuses {
		switch was := before.statuses.find(s.Name).State; {
		case was == s.State || was == "" || was == Pending && s.State != Failed:
		case s.State == Ready, s.State == Absent:
			k.Notice(fmt.Sprintf("the add-on %s is %s", s.Name, s.State))
		case s.State == Failed, s.State == Conflict, s.State == Unlisted:
			k.Notice(s.problem().Message)
		}
	}
}

// statuses lays what this node knows over the records. Failure is why it could
// not publish, and unsaved why it could not write records.
func (p *publisher) statuses(b board, cfg config.Config, failure error, unsaved map[string]error) (all Statuses) {
	names := b.names()
	for _, a := range cfg.Addons {
		names = append(names, a.Name)
	}
	for _, name := range sorted(names) {
		r := b.records[name]
		s := Status{Name: name, Standing: r.Standing, Revision: r.Applied.Revision}
		i := slices.IndexFunc(cfg.Addons, func(a config.Addon) bool { return a.Name == name })
		e, _ := b.entry(cfg.Name, name)
		switch h := p.held[name]; {
		case i < 0 && r.State != "":
		case failure != nil:
			s.set(Pending, "this node cannot publish it: "+failure.Error())
		case i >= 0 && h.err != nil:
			s.set(Failed, describe(h.err))
		case p.changing:
			s.set(Pending, "a new config is being put in force")
		case p.isPaused(name):
			s.set(Pending, "a breakpoint holds it")
		case i >= 0 && p.behind(cfg, name, map[string]bool{}):
			s.set(Pending, "its sources, or those of its dependencies, are being read")
		case unsaved[name] != nil:
			s.set(Pending, "its record cannot be written: "+unsaved[name].Error())
		case !slices.Contains(r.Seen, e.token()):
			s.set(Pending, "the elected control plane has yet to take it up")
		}
		if i >= 0 {
			s.Required, s.DependsOn = !cfg.Addons[i].BestEffort, sorted(slices.Concat(s.DependsOn, cfg.Addons[i].DependsOn))
			p.boundPending(&s, cfg.Addons[i])
		}
		all = append(all, s)
	}
	return all
}

// boundPending gives up on an add-on that the cluster does not take up, as no record will say so.
func (p *publisher) boundPending(s *Status, a config.Addon) {
	h := p.held[a.Name]
	switch stall := stallLimit(a.Stall); {
	case h == nil:
	case s.State != Pending, p.isPaused(a.Name):
		h.pendingSince = time.Time{}
	case h.pendingSince.IsZero():
		h.pendingSince = time.Now()
	case time.Since(h.pendingSince) > stall:
		s.set(Failed, noProgress(stall, s.Reason))
	}
}

// describe gives an error's message, and on further lines any evidence.
func describe(err error) string {
	if p, ok := errors.AsType[*problem.Problem](err); ok {
		message, advice, _ := strings.Cut(err.Error(), "\n")
		return strings.TrimSpace(message + "\n" + p.Evidence + "\n" + advice)
	}
	return err.Error()
}
