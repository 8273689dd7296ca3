package addon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/base/delay"
)

// adoptedMark is on an object that was there before its add-on.
const adoptedMark = "kubetend.io/adopted"

// maintain makes the cluster hold the package in force, and says what is not ready.
func (p *pass) maintain(ctx context.Context) []manifest.Finding {
	r := &p.record
	if !r.installed() || r.Removal != "" {
		p.claim(map[manifest.ID]bool{})
		return nil
	}
	plan, found := p.plan(ctx, r.Applied)
	if plan == nil {
		return found
	}
	p.claim(cmp.Or(p.next, plan).claims)
	found = p.tries.attempt("its preparation", func() error { return plan.Care.Prepare(ctx, p.session) })
	wanted := map[manifest.ID]string{}
	for i, stage := range plan.stages {
		if i > 0 && len(found) > 0 {
			return found
		}
		unready, whole := p.applyStage(ctx, plan, stage, i, wanted)
		if found = append(found, unready...); !whole {
			return found
		}
	}
	if !p.session.Frozen {
		found = append(found, p.remove(ctx, plan, wanted)...)
	}
	var unready []manifest.Finding
	failure := p.tries.attempt("its upkeep", func() (err error) {
		unready, err = plan.Care.Check(ctx, p.session, r.Upgrade.State == UpgradeRunning || r.Upgrade.State == UpgradeFailed)
		return err
	})
	return slices.Concat(found, unready, failure)
}

// target is an object whose kind the API serves.
type target struct {
	desired
	resource live.Resource
}

// applyStage reports whether every object is in place, ready or not. It adds their digests to wanted.
func (p *pass) applyStage(ctx context.Context, plan *plan, stage []desired, number int, wanted map[manifest.ID]string) (found []manifest.Finding, whole bool) {
	targets, found := p.enlist(ctx, stage, number, wanted)
	whole = len(found) == 0
	var unready []manifest.Finding
	for _, t := range targets {
		o, failure := p.ensure(ctx, plan, t)
		if failure != nil {
			// Without a server, each of the rest would take as long to fail.
			if found, whole = append(found, failure...), false; p.cutOff || ctx.Err() != nil {
				break
			}
		} else if o != nil {
			if reason := manifest.Unready(o.Object, plan.Ready, t.resource.HasStatus); reason != "" {
				f := manifest.Finding{About: t.id.String(), Reason: reason, Final: manifest.Failed(o.Object)}
				if len(unready) < shown {
					p.addPodTrouble(ctx, o, &f)
				}
				unready = append(unready, f)
			}
		}
	}
	return append(found, unready...), whole
}

// enlist puts the objects in the inventory, before any is applied.
func (p *pass) enlist(ctx context.Context, stage []desired, number int, wanted map[manifest.ID]string) (targets []target, found []manifest.Finding) {
	grown := false
	for _, d := range stage {
		t, kind := target{desired: d}, kindOf(d.id, d.version)
		failure := p.tries.attempt(kind.Kind+" of "+kind.GroupVersion().String(), func() (err error) {
			t.resource, err = p.session.Resolve(ctx, kind)
			return err
		})
		if failure != nil {
			failure[0].About = d.id.Kind + " " + d.id.Name
			found = append(found, failure...)
			continue
		}
		if !t.resource.Namespaced {
			t.id.Namespace = ""
		}
		if digest, twice := wanted[t.id]; twice {
			if digest != d.digest {
				found = append(found, manifest.Finding{About: t.id.String(), Reason: "is in the manifests twice, with differences", Final: true})
			}
			continue
		}
		it, listed := p.inventory.items[t.id]
		if it.ID, it.Version, it.Kept, it.Tier = t.id, d.version, false, number*int(manifest.Ranks)+int(t.id.Rank()); !p.session.Frozen {
			p.inventory.set(it)
			grown = grown || !listed
		}
		wanted[t.id], targets = d.digest, append(targets, t)
	}
	if grown {
		if failure := p.saveFirst(ctx); failure != nil {
			return nil, failure
		}
	}
	return targets, found
}

// repairs counts how often an object has been put back of late.
type repairs struct {
	count int
	last  time.Time
}

// ensure returns the object once it is as wanted, or nil if there is nothing to judge.
func (p *pass) ensure(ctx context.Context, plan *plan, t target) (o *live.Object, found []manifest.Finding) {
	about := t.id.String()
	o, err := p.session.Labelled(ctx, t.resource, t.id)
	if err != nil {
		p.cutOff = true
		return nil, []manifest.Finding{{About: about, Reason: "cannot be read", Detail: err.Error()}}
	}
	it := p.inventory.items[t.id]
	current, theirs := it.Digest == t.digest, o != nil && o.Addon() != p.name && p.claimed(o.Addon(), t.id)
	drifted := o == nil || o.Addon() != p.name || o.Fields != it.Fields
	switch {
	case current && plan.HandsOver, theirs && p.next != nil && !p.next.claims[t.id]:
		return nil, nil
	case o == nil && p.session.Frozen:
		return nil, []manifest.Finding{{About: about, Reason: "is missing"}}
	case o != nil && manifest.Failed(o.Object) && p.asked && !theirs && !p.session.Frozen:
		return nil, p.replace(ctx, o)
	case current && !drifted, p.session.Frozen, o != nil && o.GetDeletionTimestamp() != nil, theirs && t.id.Is("Namespace"):
		delete(p.tries, about)
		return o, nil
	}

	past := p.repairs[t.id]
	if time.Since(past.last) > 2*maxBackoff {
		past = repairs{}
	}
	if current && past.count >= freeRepairs && time.Since(past.last) < delay.Backoff(time.Second, maxBackoff, past.count-freeRepairs) {
		return nil, []manifest.Finding{{About: about, Reason: "is changed again and again by someone else", Detail: "take that field out of the manifest"}}
	}
	found = p.tries.attempt(about, func() error {
		if theirs {
			return fmt.Errorf("it %w %s", errTaken, o.Addon())
		}
		o, err = p.apply(ctx, t, o)
		p.cutOff = err != nil && !errors.As(err, new(apierrors.APIStatus))
		return err
	})
	if found != nil {
		return nil, found
	}
	if current {
		p.repairs[t.id] = repairs{past.count + 1, time.Now()}
		p.notice(fmt.Sprintf("the add-on %s has put back its %s", p.name, about))
	}
	it.Digest, it.Fields = t.digest, o.Fields
	p.inventory.set(it)
	return o, nil
}

// replace deletes a Job, which the next pass makes anew.
func (p *pass) replace(ctx context.Context, job *live.Object) []manifest.Finding {
	about := manifest.IDOf(job.Object).String()
	return append(p.tries.attempt(about, func() error { return p.session.Delete(ctx, job) }), manifest.Finding{About: about, Reason: "is being replaced"})
}

// apply takes the object as the watch has it, which is nil for one without the label.
func (p *pass) apply(ctx context.Context, t target, old *live.Object) (_ *live.Object, err error) {
	o := &manifest.Object{}
	if err := o.UnmarshalJSON(t.json); err != nil {
		return nil, err
	}
	if o.SetNamespace(t.id.Namespace); old == nil {
		if old, err = p.session.Get(ctx, o); err != nil {
			return nil, err
		}
	}
	if old != nil && (old.Fields == "" && old.Addon() == "" || adopted(old)) {
		manifest.Annotate(o, adoptedMark, "true")
	}
	// An operator has added its CA to the webhook, which would be left on its own, and be invalid.
	if old != nil && old.OwnsWebhook && manifest.Map(o.Object, "spec", "conversion") == nil {
		if err := p.session.Patch(ctx, old, live.Fields{"spec": live.Fields{"conversion": nil}}); err != nil {
			return nil, err
		}
	}
	applied, err := p.session.Apply(ctx, o)
	// These cannot be changed, and hold no data.
	replaceable := (t.id.Is("Job") || t.id.Is("StorageClass")) && old != nil && !adopted(o)
	if replaceable && apierrors.IsInvalid(err) && (strings.Contains(err.Error(), "immutable") || strings.Contains(err.Error(), "are forbidden")) {
		if err := p.session.Delete(ctx, old); err != nil {
			return nil, err
		}
		return nil, apierrors.NewConflict(t.resource.GroupResource(), t.id.Name, errors.New("it is being replaced"))
	}
	return applied, err
}

func adopted(o metav1.Object) bool { return o.GetAnnotations()[adoptedMark] != "" }

// addPodTrouble gives a workload's finding the reason of one of its pods.
func (p *pass) addPodTrouble(ctx context.Context, o *live.Object, f *manifest.Finding) {
	selector := labels.Set{}
	for key, value := range manifest.Map(o.Object.Object, "spec", "selector", "matchLabels") {
		selector[key] = fmt.Sprint(value)
	}
	pods := []*live.Object{o}
	if id := manifest.IDOf(o.Object); id.Rank() != manifest.Workload {
		return
	} else if len(selector) > 0 {
		// The pods only add detail; the finding stands without them.
		pods, _ = p.session.List(ctx, live.Query{APIVersion: "v1", Kind: "Pod", Namespace: id.Namespace, Selector: selector.String()})
	}
	if refused := manifest.ConditionOf(o.Object, "ReplicaFailure"); refused.True() {
		f.Detail = refused.Message
	}
	for _, pod := range pods {
		if reason, message := manifest.PodTrouble(pod.Object); reason != "" && manifest.IDOf(pod.Object).Is("Pod") {
			f.Reason, f.Detail = f.Reason+"; pod "+pod.GetName()+": "+reason, message
			return
		}
	}
}
