package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/state"
)

// The links in this file get a pod as far as running.

// The problems of a node on which no pod would start.
const (
	CodeKubelet problem.Code = "kubelet-refuses-pods"
	CodeSandbox problem.Code = "sandbox-failing"
)

const (
	// takenWithin is how long kubelet may take to report on a new pod.
	takenWithin = 20 * time.Second
	// sandboxEvery is how often a real sandbox is made while nothing changes.
	sandboxEvery = time.Hour
	// sandboxPause is the least time between two sandboxes, and troublePause that between two for one lasting fault.
	sandboxPause   = 3 * time.Second
	troublePause   = 30 * time.Second
	sandboxTimeout = 30 * time.Second
)

type pendingPod struct {
	since time.Time
	// stuck is set once the pod has been seen to wait for its sandbox.
	stuck bool
}

// kubelet fails if kubelet would turn a pod away, or has not noticed one.
func (t *trial) kubelet(ctx context.Context) error {
	if err := t.member.CheckWritable(); err != nil {
		return err
	}
	for _, c := range t.node.Status.Conditions {
		remedy := map[corev1.NodeConditionType]string{
			corev1.NodeDiskPressure:   "free some space; 'du -xhd2 /var' shows what uses it",
			corev1.NodeMemoryPressure: "end what uses the memory, or give those pods limits",
			corev1.NodePIDPressure:    "end what has started so many processes",
		}[c.Type]
		if remedy != "" && c.Status == corev1.ConditionTrue {
			return failure(CodeKubelet, "kubelet takes no new pods: it reports "+string(c.Type), errors.New(c.Message), remedy)
		}
	}
	pending, err := t.api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.Set{"spec.nodeName": t.node.Name, "status.phase": string(corev1.PodPending)}.String(), ResourceVersion: cached,
	})
	if err != nil {
		return err
	}
	before := t.waiting
	t.waiting = map[types.UID]*pendingPod{}
	for _, pod := range pending.Items {
		seen := cmp.Or(before[pod.UID], &pendingPod{since: time.Now()})
		t.waiting[pod.UID] = seen
		_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
		switch waited := time.Since(seen.since); {
		case mirror || pod.DeletionTimestamp != nil:
		case pod.Status.StartTime == nil && waited > takenWithin:
			err = failure(CodeKubelet, "kubelet does not start new pods", fmt.Errorf("it has not reported on %s/%s", pod.Namespace, pod.Name),
				"see 'kubetend logs "+t.member.Driver.Main()+"', and try 'kubetend restart'")
		case pod.Status.PodIP == "" && waited > sandboxPause && !seen.stuck:
			seen.stuck, t.sandbox.suspect = true, true
		}
	}
	return err
}

// sandboxTrial is the last real sandbox, whose result stands until the next is due.
type sandboxTrial struct {
	at    time.Time
	stamp string
	err   error
	// suspect is set by a sign of trouble.
	suspect bool
	// probe is the address of the probe's network namespace. It is invalid if the pod network has none.
	probe netip.Addr
}

func (s sandboxTrial) due(stamp string) bool {
	switch age := time.Since(s.at); {
	case stamp != s.stamp:
		return age >= sandboxPause
	case s.err != nil:
		return age >= 2*sandboxPause
	case s.suspect:
		return age >= troublePause/3
	default:
		return age >= sandboxEvery
	}
}

// runtime fails if the runtime cannot make a sandbox with a network.
func (t *trial) runtime(ctx context.Context) error {
	runtime, dirs := t.Store.Get().Node.Runtime, t.member.NetworkDirs()
	stamp := t.Runtimes.Stamp(cri.Runtime(runtime), dirs)
	// Whatever keeps the pods off their network may also keep a new one from getting it.
	lasting := !t.failingSince.IsZero() && time.Since(t.failingSince) > grace/2 && time.Since(t.sandbox.at) > troublePause
	due := t.sandbox.due(stamp) || lasting
	ctx, cancel := context.WithTimeout(ctx, sandboxTimeout)
	defer cancel()
	probe, err := t.PodNetwork.AttachProbe(ctx, dirs, lasting)
	if due {
		t.sandbox = sandboxTrial{at: time.Now(), stamp: stamp, err: t.trySandbox(ctx, runtime, !t.PodNetwork.Probeable(dirs))}
	}
	t.sandbox.probe = probe
	if err = cmp.Or(t.sandbox.err, err); err != nil && !t.full(ctx, err) {
		return failure(CodeSandbox, "the runtime cannot start a pod", err, "put right what it reports; kubetend restores its own programs, images and network by itself")
	}
	return t.announce(ctx)
}

func (t *trial) trySandbox(ctx context.Context, runtime state.Runtime, hostNetwork bool) error {
	client, err := t.Dial(runtime)
	if err != nil {
		return err
	}
	return client.TrySandbox(ctx, t.Store.Get().HostSettings.CgroupDriver, hostNetwork)
}

// full reports whether a sandbox has failed only because pods that run have all the node's addresses.
func (t *trial) full(ctx context.Context, failure error) bool {
	if !strings.Contains(failure.Error(), "no IP addresses available") {
		return false
	}
	client, err := t.Dial(t.Store.Get().Node.Runtime)
	if err != nil {
		return false
	}
	sandboxes, _ := client.Sandboxes(ctx) // A runtime that does not answer has none.
	for _, text := range t.node.Spec.PodCIDRs {
		// The network, the gateway, the broadcast address and the probe take four.
		if cidr, err := netip.ParsePrefix(text); err == nil && len(sandboxes)+4 >= 1<<min(cidr.Addr().BitLen()-cidr.Bits(), 30) {
			return true
		}
	}
	return false
}

// announce tells the other nodes where the probe is.
func (t *trial) announce(ctx context.Context) error {
	if !t.member.Node.Cluster.Others || cluster.ProbeOf(t.node) == t.sandbox.probe {
		return nil
	}
	return cluster.AnnounceProbe(ctx, t.api, t.node.Name, t.sandbox.probe)
}
