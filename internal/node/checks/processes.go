package checks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// The problems of components that do not come back by themselves.
const (
	CodeHung    problem.Code = "component-hung"
	CodeBackOff problem.Code = "component-backing-off"
)

const (
	// A node under load is slow, and killing its components would not help it.
	hungAfter   = 30 * time.Second
	hungTimeout = 15 * time.Second
)

func (c *checker) processChecks() []upkeep.Check {
	crashes := &crashWatch{checker: c}
	return []upkeep.Check{
		{Name: "hung", Every: 10 * time.Second, Grace: 10 * time.Second, Budget: 10, Detect: c.findHung, Repair: c.endHung},
		{Name: "crash", Every: 250 * time.Millisecond, Rest: crashes.rest, Budget: 20, Detect: crashes.find, Repair: crashes.clear},
		{Name: repair.BackOff, Grace: 15 * time.Second, Budget: 10, Detect: c.findBackOff, Repair: c.byOperation(repair.BackOff, "restarted kubelet, which tries them at once")},
	}
}

// hung names a hung process, or returns "". That may be the host's own runtime, which is not a child.
func (c *checker) hung(ctx context.Context) (name, why string, err error) {
	for _, child := range c.Children.All() {
		if c.Children.Frozen(child.Name) {
			return child.Name, "a signal has stopped it", nil
		}
	}
	if c.Status.UnwellFor() < hungAfter {
		return "", "", nil
	}
	m, err := c.Inspected(ctx)
	if err != nil {
		return "", "", err
	}
	owners := map[string]string{string(m.Runtime.Kind): string(m.Runtime.Kind), "kubelet": m.Driver.Main()}
	if m.Runtime.Embedded() {
		owners[string(m.Runtime.Kind)] = m.Driver.Main()
	}
	probes := m.Components()
	// kubelet waits for its runtime, so check the runtime first.
	for _, probed := range []string{string(m.Runtime.Kind), "kubelet"} {
		at := slices.IndexFunc(probes, func(p health.Probe) bool { return p.Name == probed })
		if at >= 0 && time.Since(c.Children.Status(owners[probed]).Since) > hungAfter && silent(ctx, probes[at]) {
			return owners[probed], fmt.Sprintf("%s gives no answer within %s", probed, hungTimeout), nil
		}
	}
	return "", "", nil
}

// silent reports whether a probe hangs, as opposed to failing quickly because
// the component is unhealthy or absent.
func silent(ctx context.Context, probe health.Probe) bool {
	bounded, cancel := context.WithTimeout(ctx, hungTimeout)
	defer cancel()
	began := time.Now()
	return probe.Check(bounded) != nil && ctx.Err() == nil && time.Since(began) > hungTimeout/2
}

func (c *checker) findHung(ctx context.Context) error {
	name, why, err := c.hung(ctx)
	if c.hanging = name; name == "" {
		return err
	}
	return &problem.Problem{
		Code: CodeHung, Severity: problem.Error, Message: name + " hangs: " + why,
		Remedy: "kubetend kills and restarts a process that it runs; if the host runs the runtime, restart it yourself",
	}
}

func (c *checker) endHung(context.Context) (string, error) {
	name := c.hanging
	if runtime := c.Store.Get().Node.Runtime; name == string(runtime.Kind) && !runtime.Managed {
		// Do not kill the host's runtime, because nothing may restart it.
		return "sent it SIGCONT", c.Runtimes.Wake(cri.Runtime(runtime))
	}
	return "killed it, so that it starts again", c.Children.Kill(name)
}

// findBackOff finds control-plane pods that kubelet's back-off keeps down, for
// up to five minutes after the cause has gone.
func (c *checker) findBackOff(ctx context.Context) error {
	if !c.Status.Unwell() {
		return nil
	}
	m, err := c.Inspected(ctx)
	if err != nil || m.Driver.ControlPlanePods(m.Node) == nil || !m.Node.Config.Role.Votes() || c.findFullDisk(ctx) != nil {
		return err
	}
	// Ignore the error: a runtime that is down reports no exited containers.
	deaths, _ := m.Driver.Deaths(ctx, m.Node, m.Running())
	if len(deaths) == 0 {
		return nil
	}
	d := m.Datastore()
	defer d.Close()
	// Without a quorum, restarting any component but the datastore would only fail again.
	if _, died := deaths[distro.Datastore]; !died && !d.SurveyAll(ctx).Agreed {
		return nil
	}
	names := slices.Sorted(maps.Keys(deaths))
	return &problem.Problem{
		Code: CodeBackOff, Severity: problem.Error, Message: "kubelet is backing off from " + strings.Join(names, ", "),
		Evidence: deaths[names[0]], Remedy: "put right what it reports; 'kubetend logs " + names[0] + "' has its whole log",
	}
}
