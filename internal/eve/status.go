package eve

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/node/preflight"
)

// maxError bounds the text of an error in a record, in characters.
const maxError = 1000

// keepStatus publishes the status whenever it changes. It checks after each event, and once a tick.
func (s *Source) keepStatus(ctx context.Context, p *pubsub.Publisher) {
	happened := make(chan struct{}, 1)
	go func() {
		for e := range s.daemon.Events().Follow(ctx, 0) {
			s.history.note(e)
			select {
			case happened <- struct{}{}:
			default:
			}
		}
	}()
	var last topic.InitStatus
	for running := true; running; {
		select {
		case <-ctx.Done():
			running = false
		case <-happened:
		case <-time.After(tick):
		}
		r, loaded := s.current()
		next := statusOf(s.daemon.Status(ctx, false), r, loaded)
		if !running {
			next.State = "SHUTTING_DOWN"
		}
		if next == last {
			continue
		}
		stamped := next
		stamped.UpdatedAt = time.Now()
		err := publish(p, stamped)
		if s.failures.set("status", err); err == nil {
			last = next
		}
	}
}

func publish(p *pubsub.Publisher, record topic.Record) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return p.Publish(data)
}

// statusOf puts the node in kube-init's terms. The record counts only if it is loaded.
func statusOf(node control.Status, r overlay.Record, loaded bool) topic.InitStatus {
	var op control.Operation
	if node.Operation != nil {
		op = *node.Operation
	}
	s := topic.InitStatus{
		AllComponentsInitialized: r.Initialized, State: stateOf(node, op, r.Initialized), Phase: "steady",
		Membership: "Unknown", ClusterID: r.Cluster.ID, JoinWatchdogActive: op.Name == string(lifecycle.DoJoin),
	}
	if loaded {
		s.Membership = membershipOf(node, op, r)
	}
	if s.State == inTransition {
		s.Phase, s.TransitionStep = "recycle", op.Step
	} else if !r.Initialized {
		s.Phase = "first-boot"
	}
	if r.Cluster.Bootstrap {
		s.Role = "Bootstrap"
	} else if r.Cluster.ID != "" {
		s.Role = "Server"
	}
	s.LastError = lastError(node.Problems)
	return s
}

// lastError picks the first error, or else the first warning that is more than advice.
func lastError(problems problem.List) string {
	i := slices.IndexFunc(problems, func(p problem.Problem) bool { return p.Severity == problem.Error })
	if i < 0 {
		i = slices.IndexFunc(problems, func(p problem.Problem) bool {
			return p.Code != cluster.CodeTwoVoters && p.Code != duty.CodeDue && !slices.Contains(preflight.Names(), string(p.Code))
		})
	}
	if i < 0 {
		return ""
	}
	return shorten(problems[i].Message)
}

func shorten(text string) string {
	runes := []rune(text)
	return string(runes[:min(len(runes), maxError)])
}

const (
	inTransition = "CLUSTER_TRANSITION"
	stopping     = "STOPPING_K3S"
	awaitingK3s  = "WAIT_K3S_READY"
)

func stateOf(node control.Status, op control.Operation, initialized bool) string {
	switch {
	case op.Name == string(lifecycle.DoJoin), op.Name == string(lifecycle.DoLeave), op.Name == string(lifecycle.DoConvert):
		return inTransition
	case op.Name != "":
		return stateOfStep(op.Step)
	case node.Ready && !initialized:
		return "DEPLOYING"
	}
	return map[lifecycle.State]string{
		lifecycle.Starting: "INIT", lifecycle.Working: "CONFIGURING", lifecycle.Interrupting: "CONFIGURING",
		lifecycle.Ready: "RUNNING", lifecycle.Degraded: awaitingK3s, lifecycle.Failed: "BACKOFF", lifecycle.Stopped: "STOPPED",
		lifecycle.Exiting: "SHUTTING_DOWN", lifecycle.Exited: "SHUTTING_DOWN",
	}[node.State]
}

func stateOfStep(step string) string {
	if strings.Contains(step, hookStep) {
		return "RUNNING_HOOKS"
	}
	// The steps of an upgrade have their stage before them.
	switch step[strings.LastIndex(step, ":")+1:] {
	case "fetch-artifacts":
		return "INSTALLING"
	case "start-runtime":
		return "STARTING_CTRD"
	case "start-k3s":
		return "STARTING_K3S"
	case "stop-k3s":
		return stopping
	case "load-images":
		return "IMPORTING"
	case "wait-api", "publish-config", "configure-node", "wait-components", "pod-network", "update-record", "commit", "wait-ready":
		return awaitingK3s
	}
	return "CONFIGURING"
}

func membershipOf(node control.Status, op control.Operation, r overlay.Record) string {
	removed := slices.ContainsFunc(node.Problems, func(p problem.Problem) bool {
		return p.Code == cluster.CodeRemoved || p.Code == cluster.CodeSuperseded || p.Code == cluster.CodeSplit && p.Severity == problem.Error
	})
	switch c := r.Cluster; {
	case r.Leaving && op.Name != "" && op.Name != string(lifecycle.DoLeave) && op.Name != string(lifecycle.DoJoin):
		return "Restoring"
	case r.Leaving:
		return "Leaving"
	case c.ID == "":
		return "Single"
	case removed:
		return "Unknown"
	case c.Joined && op.Name != string(lifecycle.DoConvert):
		return "Member"
	case op.Name == string(lifecycle.DoJoin), c.Bootstrap && op.Name != "":
		return "Joining"
	}
	return "JoinPending"
}
