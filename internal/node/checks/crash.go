package checks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/member"
)

// CodeCrashed is the problem of a component that has failed after it had been working.
const CodeCrashed problem.Code = "component-crashed"

// crashWatch restarts crashed control-plane containers without kubelet's back-off,
// which grows with each crash. A container with which the node has never been
// ready is left to kubelet, so that the probes can still see how it exited.
type crashWatch struct {
	*checker
	byPod map[string]*run
	asked time.Time
}

// run is a container that has been seen running.
type run struct {
	cri.Container
	pid int
	// crash is set if the container has exited by crashing.
	crash *problem.Problem
}

func (c *crashWatch) find(ctx context.Context) error {
	m := c.Current()
	pods := m.Driver.ControlPlanePods(m.Node)
	if pods == nil || !m.Node.Config.Role.Votes() {
		return nil
	}
	if c.outdated(len(pods)) {
		client, err := c.Dial(c.Store.Get().Node.Runtime)
		if err != nil {
			return err
		}
		c.follow(ctx, client, pods)
	}
	var found problem.List
	for _, pod := range slices.Sorted(maps.Keys(c.byPod)) {
		if crash := c.byPod[pod].crash; crash != nil {
			found = append(found, *crash)
		}
	}
	if found == nil {
		return nil
	}
	return found
}

// rest blocks while all the processes run. Waking four times a second would
// account for a quarter of an idle daemon's CPU use.
func (c *crashWatch) rest(ctx context.Context) {
	var pids []int
	for _, r := range c.byPod {
		if r.Running {
			pids = append(pids, r.pid)
		}
	}
	if m := c.Current(); !m.Node.Config.Role.Votes() || len(pids) == len(m.Driver.ControlPlanePods(m.Node)) {
		c.Host.AwaitExit(ctx, pids)
	}
}

// outdated reports whether the runtime has to be asked: at once if a process
// has just ended, and every second while one is missing.
func (c *crashWatch) outdated(pods int) bool {
	missing := len(c.byPod) < pods
	for _, r := range c.byPod {
		if r.Running && !c.Host.Runs(r.pid) {
			return true
		}
		missing = missing || !r.Running
	}
	return missing && time.Since(c.asked) > time.Second
}

// follow finds the newest container of each pod. A failed query is retried in a later round.
func (c *crashWatch) follow(ctx context.Context, client member.CRI, pods []string) {
	containers, err := client.Containers(ctx, metav1.NamespaceSystem)
	if c.asked = time.Now(); err != nil {
		return // keep the last known state, or a crash while the runtime restarts would be missed
	}
	before := c.byPod
	c.byPod = map[string]*run{}
	for _, pod := range pods {
		at := slices.IndexFunc(containers, func(c cri.Container) bool { return c.PodName == pod })
		switch r := before[pod]; {
		case at < 0:
		case r != nil && r.ID == containers[at].ID:
			if r.Running && containers[at].Exited {
				r.crash = c.judge(ctx, client, r)
			}
			r.Container, c.byPod[pod] = containers[at], r
		case containers[at].Running:
			if pid, err := client.PID(ctx, containers[at].ID); err == nil {
				c.byPod[pod] = &run{Container: containers[at], pid: pid}
			}
		}
	}
}

func (c *crashWatch) judge(ctx context.Context, client member.CRI, r *run) *problem.Problem {
	lastWell := c.Status.LastWell()
	death, err := client.Death(ctx, r.ID)
	// Status 0 means that the container was told to stop, as kubelet does when its
	// manifest changes. A container that cannot be looked up has been removed.
	if err != nil || death.ExitCode == 0 || r.Created.After(lastWell) {
		return nil //nolint:nilerr // See above.
	}
	// Some components exit with a nonzero status when an operation replaces them.
	// The driver can tell that from a crash.
	m := c.Current()
	m.CRI = client
	deaths, _ := m.Driver.Deaths(ctx, m.Node, m.Running())
	if _, died := deaths[r.Name]; !died {
		return nil
	}
	return &problem.Problem{
		Code: CodeCrashed, Severity: problem.Error, Message: fmt.Sprintf("%s has exited (exit status %d)", r.Name, death.ExitCode),
		Evidence: logfile.Excerpt(death.Output + "\n" + death.Message), Remedy: "kubelet starts it again; 'kubetend logs " + r.Name + "' has its log",
	}
}

func (c *crashWatch) clear(ctx context.Context) (string, error) {
	client, err := c.Dial(c.Store.Get().Node.Runtime)
	if err != nil {
		return "", err
	}
	for pod, r := range c.byPod {
		if r.crash != nil {
			err = errors.Join(err, client.RemoveDead(ctx, r.Container))
			delete(c.byPod, pod)
		}
	}
	return "removed the dead container, so kubelet restarts it", err
}
