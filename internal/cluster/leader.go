package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
)

const campaignPause = 4 * time.Second

// Lead takes part in leader election until ctx is done. It calls lead for each term, with a context
// that ends with the Lease. The leader is the control plane that acts for nodes which lack the
// rights.
func Lead(ctx context.Context, connect kube.Connect, name string, lead func(term context.Context)) {
	terms := make(chan context.Context)
	var campaign sync.WaitGroup
	defer campaign.Wait()
	campaign.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			// The error can be ignored, as the node's probes report unusable credentials.
			if api, err := connect(); err == nil {
				leaderelection.RunOrDie(ctx, election(api, name, terms))
			}
		}, campaignPause)
	})
	for {
		select {
		case term := <-terms:
			lead(term)
		case <-ctx.Done():
			return
		}
	}
}

func election(api kube.API, name string, terms chan<- context.Context) leaderelection.LeaderElectionConfig {
	return leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubetend-warden"},
			Client:     api.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: name},
		},
		LeaseDuration: 4 * campaignPause, RenewDeadline: 3 * campaignPause, RetryPeriod: campaignPause,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				select {
				case terms <- term:
				case <-term.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	}
}

// HasRequests reports whether a node is waiting for the leader.
func (v View) HasRequests() bool {
	return slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Request != NoRequest && n.Answer != Drained })
}

// Requests serves the workers' requests on the leader.
type Requests struct {
	Notice func(message string)
	drains map[string]*Drain
}

// Serve takes one step for each request. It asks the API nothing unless the
// view shows something to do, and all of it can safely be done twice.
func (w *Requests) Serve(ctx context.Context, api kube.API, v View) error {
	var errs []error
	begun := w.drains
	w.drains = map[string]*Drain{}
	for _, n := range v.Nodes {
		_, votes := v.Servers[n.Name]
		switch {
		case !votes && v.isRemoved(n.Name, n.Instance):
			errs = append(errs, Expel(ctx, api, n.Name, n.Instance))
		case votes || n.Role.Votes():
			// A control plane does this work itself.
		case n.Request == RequestLock && v.Lock.Holder == "", n.Request == NoRequest && v.Lock.Holder == n.Name:
			errs = append(errs, passLock(ctx, api, n.Name))
		case n.Request == RequestLeave:
			errs = append(errs, Expel(ctx, api, n.Name, n.Instance))
		case n.Request == RequestDrain && n.Cordoned && n.Answer != Drained:
			// A worker that leaves takes no lock.
			w.drains[n.Name] = cmp.Or(begun[n.Name], &Drain{Returning: v.Lock.Holder == n.Name, Notice: w.Notice})
			err := w.drains[n.Name].Step(ctx, api, n)
			if blocked, ok := errors.AsType[*problem.Problem](err); ok {
				err = answer(ctx, api, n, blocked.Message)
			} else if err == nil {
				err = answer(ctx, api, n, Drained)
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// passLock gives a worker the disruption lock or takes it back. It reads the request after
// the record, so that a view that lags cannot release a lock which is in use.
func passLock(ctx context.Context, api kube.API, name string) error {
	_, err := Update(ctx, api, func(r *Record) error {
		n, _, err := GetNode(ctx, api, name)
		if err == nil && n.Request == NoRequest {
			r.ReleaseLock(name)
		} else if n.Request == RequestLock && r.Lock.Holder == "" {
			r.Lock = Lock{Holder: name, For: cmp.Or(n.Purpose, "upgrade")}
		}
		return err
	})
	return err
}

// Hosts returns the names of the nodes that accept pods.
func (v View) Hosts() []string {
	var names []string
	for _, n := range v.Nodes {
		if n.Ready && !n.Cordoned && n.Role != config.TieBreaker {
			names = append(names, n.Name)
		}
	}
	return names
}

// SpreadDNS evicts one CoreDNS pod if all are ready on the same node. They all start on the first
// node, and would otherwise fail with it. It reports false if it is too early to tell.
func SpreadDNS(ctx context.Context, api kube.API) (settled bool, err error) {
	pods, err := api.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"})
	if err != nil {
		return false, fmt.Errorf("list CoreDNS's pods: %w", err)
	}
	if len(pods.Items) < 2 || slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName != pods.Items[0].Spec.NodeName }) {
		return true, nil
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil || len(pod.Status.ContainerStatuses) == 0 || !pod.Status.ContainerStatuses[0].Ready {
			return false, nil
		}
	}
	if err := evict(ctx, api, &pods.Items[0]); err != nil {
		return true, fmt.Errorf("move a CoreDNS pod to another node: %w", err)
	}
	return true, nil
}
