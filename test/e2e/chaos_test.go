//go:build lab && e2e

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "the seed of TestChaos's schedule")
	chaosFaults = flag.Int("chaos.faults", 8, "how many faults TestChaos brings about")
	chaosTime   = flag.Duration("chaos.time", time.Hour, "after how long TestChaos begins no more")
)

// witness writes through each control plane in turn, and keeps what was acknowledged.
func (h host) witness(ctx context.Context) (acknowledged []string) {
	pace := time.Tick(time.Second)
	for i := 0; ctx.Err() == nil; i++ {
		name := fmt.Sprint("written-", i)
		if h.n(i%3+1).Run("timeout", "3", "kubectl", "create", "configmap", name).Code == 0 {
			acknowledged = append(acknowledged, name)
		}
		<-pace
	}
	return acknowledged
}

func TestChaos(t *testing.T) {
	kubeadm.story(t, 4, chapter{"form", host.upCluster}, chapter{"faults", chaos})
}

func chaos(h host) {
	faults, recoveries := schedule(*chaosSeed, *chaosFaults), map[string][]time.Duration{}
	objects := h.kubectl("get", "namespaces", "-o", "jsonpath={..metadata.uid}")
	h.sh(clients)
	h.awaitRecovery(nil, nil)

	ctx, cancel := context.WithCancel(h.t.Context())
	var wg sync.WaitGroup
	var acknowledged []string
	var stretches [4][]stretch
	wg.Go(func() { acknowledged = h.witness(ctx) })
	for i := range stretches {
		wg.Go(func() { stretches[i] = h.n(i + 1).watchClient(ctx) })
	}
	defer wg.Wait()
	defer cancel()
	var open []fault
	var undone []func() bool
	for i, end := 0, time.Now().Add(*chaosTime); i < len(faults) && (open != nil || time.Now().Before(end)); i++ {
		f := faults[i]
		h.t.Logf("%s fault %d, %s", time.Now().Format(time.TimeOnly), i+1, f)
		if open, undone = append(open, f), append(undone, f.kind.bringAbout(h.n(f.node), f.target)); f.overlaps {
			continue
		}
		kind, took := f.kind.name, h.awaitRecovery(open, undone)
		if len(open) > 1 {
			kind = "two at once"
		}
		h.t.Logf("recovered from %s after %s", kind, took)
		recoveries[kind], open, undone = append(recoveries[kind], took), nil, nil
	}
	cancel()
	wg.Wait()

	for _, s := range slices.Concat(stretches[:]...) {
		length := s.end.Sub(s.began).Round(time.Second)
		if h.t.Logf("false ready: %s for %s from %s", s.node, length, s.began.Format(time.TimeOnly)); length > namedWithin {
			h.t.Errorf("that is longer than %s", namedWithin)
		}
	}
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("the namespaces", h.kubectl("get", "namespaces", "-o", "jsonpath={..metadata.uid}"), objects)
	for n := 1; n <= 3; n++ {
		stored := strings.Fields(h.n(n).kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}"))
		h.empty("lost writes", strings.Join(slices.DeleteFunc(slices.Clone(acknowledged), func(name string) bool { return slices.Contains(stored, name) }), " "))
	}
	if len(acknowledged) < len(faults) {
		h.t.Errorf("only %d writes were acknowledged", len(acknowledged))
	}
	acrossNodes(h)
	h.t.Logf("%d writes were acknowledged, and none is lost", len(acknowledged))
	for _, kind := range slices.Sorted(maps.Keys(recoveries)) {
		times := slices.Sorted(slices.Values(recoveries[kind]))
		h.t.Logf("%s: %d faults, median %s, worst %s", kind, len(times), times[len(times)/2], times[len(times)-1])
	}
}

// awaitRecovery returns how long it takes until the faults are undone, every node is well, and every client has got its page.
func (h host) awaitRecovery(faults []fault, undone []func() bool) time.Duration {
	began := time.Now()
	h.within(2*waitTimeout, fmt.Sprintf("the end of %q", faults), func() error {
		for i, done := range undone {
			if done != nil && !done() {
				return fmt.Errorf("%s has not been undone:\n%s", faults[i], h.n(faults[i].node).Run("kubetend", "status"))
			}
		}
		if err := h.allWell(); err != nil {
			return err
		}
		for n := 1; n <= 4; n++ {
			if fetched := h.n(n).lastFetch(); fetched.Before(began) || time.Since(fetched) > clientSlack {
				return fmt.Errorf("the client on n%d has had no page since %s", n, fetched)
			}
		}
		return nil
	})
	return time.Since(began).Round(time.Second)
}

// allWell wants every node ready with three voters up, every API server ready, and every Node Ready.
func (h host) allWell() error {
	for n := 1; n <= 4; n++ {
		if s := h.n(n).status(); !s.Ready || s.Cluster.VotersUp != 3 || s.Cluster.Voters != 3 {
			return fmt.Errorf("n%d: %+v", n, s)
		}
	}
	// A status may be from before the fault, and these ask anew.
	for n := 1; n <= 4; n++ {
		script := "kubetend wait --timeout 4s"
		if n < 4 {
			script += " && kubectl --request-timeout=4s get --raw /readyz"
		}
		if r := h.n(n).Run("sh", "-c", script); r.Code != 0 {
			return fmt.Errorf("n%d: %s", n, r)
		}
	}
	if r := h.Run("kubectl", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=0"); r.Code != 0 {
		return errors.New(r.String())
	}
	return nil
}
