//go:build lab && e2e

package e2e

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestUpgradeOfACluster(t *testing.T) {
	story(t, labtest.Start(t, 4),
		chapter{"three control planes and a worker", olderCluster},
		chapter{"a failure on one node halts the others", failureHalts},
		chapter{"a holder of the disruption lock that dies halts the rollout", holderDies},
		chapter{"no write is lost, and a budget is kept", rollOut},
		chapter{"a worker goes back, and forth again", workerRollsBack},
		chapter{"a backup is restored for all", restoreCluster},
	)
}

func olderCluster(h host) {
	const config = "artifacts: {bundle: " + nextBundle + "}"
	h.Must("kubetend", "up", "--bundle", oldBundle)
	join := func(n int, role string) func() labtest.Result {
		token := h.token(role)
		return func() labtest.Result { return h.n(n).join(token, "--bundle", oldBundle) }
	}
	h.together(join(2, "control-plane"), join(3, "control-plane"), join(4, "worker"))
	h.want(h.n(4).Run("kubetend", "upgrade", "v1.34.3"), 2, "control planes first")
	for n := 1; n <= 4; n++ {
		h.n(n).apply(config)
	}
	h.kubectl("create", "deployment", "guarded", "--replicas", "2", "--image", busybox, "--", "sh", "-c", "trap exit TERM; sleep 86400 & wait")
	h.kubectl("create", "poddisruptionbudget", "guard", "--selector", "app=guarded", "--min-available", "2")
	h.kubectl("rollout", "status", "deployment/guarded", "--timeout", waitTimeout.String())
}

func failureHalts(h host) {
	n3 := h.n(3)
	path := n3.makeBundle(nextBundle, variant{images: map[string]files{"registry.k8s.io/etcd:" + newEtcd: h.failing("etcd")}})
	h.want(n3.Run("kubetend", "upgrade", "v1.34.3", "--bundle", path), 1, "was rolled back", "this etcd is broken")
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.want(h.Run("kubetend", "upgrade", "v1.34.3"), 1, "given up on n3")
	h.equal("the state", h.status().Upgrade.State, "halted")
	for _, node := range []host{h, n3} {
		node.Must("kubetend", "upgrade", "v1.33.4")
	}
	h.awaitVersions("v1.33.4", oldEtcd)
}

func workerRollsBack(h host) {
	worker := h.n(4)
	h.want(h.Run("kubetend", "rollback", "--data", "--yes"), 1, "workers would be ahead")
	h.want(worker.Run("kubetend", "rollback"), 0, "The node is on v1.33.4")
	h.await("v1.33.4", "kubectl", "get", "node", "n4")
	h.want(worker.Run("kubetend", "upgrade", "v1.34.3"), 0, "The node is on v1.34.3")
}

func holderDies(h host) {
	const point = "upgrade/datastore:install-files"
	n2, n3 := h.n(2), h.n(3)
	etcds := h.sh("pgrep -x etcd") + n3.sh("pgrep -x etcd")
	n2.Must("kubetend", "debug", "break", "set", point)
	n2.Must("kubetend", "upgrade", "v1.34.3", "--no-wait")
	n2.awaitStatus("the disruption lock", func(s status) bool { return s.Operation.Held == point })
	h.Must("kubetend", "upgrade", "v1.34.3", "--cluster", "--no-wait")
	n2.PowerCut()
	for _, node := range []host{h, n3} {
		node.awaitStatus("a wait for n2", func(s status) bool {
			return s.Upgrade.State == "waiting" && strings.Contains(s.Upgrade.Detail, "down: n2")
		})
	}
	h.equal("the other members' processes", h.sh("pgrep -x etcd")+n3.sh("pgrep -x etcd"), etcds)
}

func rollOut(h host) {
	n2, worker := h.n(2), h.n(4)
	objects, w := h.kubectl("get", "deployments", "-o", "jsonpath={..uid}"), worker.startWriter(h)
	var looks, gaps atomic.Int32
	ctx, cancel := context.WithCancel(h.t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		for pace := time.Tick(500 * time.Millisecond); ctx.Err() == nil; <-pace {
			r := worker.Run("timeout", "2", "busybox", "wget", "-qO-", "http://127.0.0.1:8001/apis/apps/v1/namespaces/default/deployments/guarded")
			if r.Code == 0 {
				if looks.Add(1); !strings.Contains(r.Stdout, `"readyReplicas":`) {
					gaps.Add(1)
				}
			}
		}
	})
	n2.Boot()
	followed := make(chan labtest.Result, 1)
	go func() { followed <- h.Run("kubetend", "upgrade", "v1.34.3", "--cluster", "--timeout", "15m") }()
	n2.Must("kubetend", "debug", "break", "clear", "--all")
	// All control planes move before the first node is drained.
	h.within(4*waitTimeout, "a node to name the budget", func() error {
		for n := 1; n <= 4; n++ {
			if strings.Contains(h.n(n).Run("kubetend", "status").Stdout, "budget guard") {
				return nil
			}
		}
		return errors.New("none does")
	})
	h.kubectl("patch", "poddisruptionbudget", "guard", "-p", `{"spec":{"minAvailable":1}}`)

	h.want(<-followed, 0, "n4: v1.33.4 to v1.34.3, upgraded")
	h.awaitVersions("v1.34.3", newEtcd)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	w.finish(h)
	if looks.Load() < 20 || gaps.Load() > 0 {
		h.t.Errorf("the Deployment had no ready pod at %d of %d looks", gaps.Load(), looks.Load())
	}
	h.equal("the Deployment", h.kubectl("get", "deployments", "-o", "jsonpath={..uid}"), objects)
	h.empty("cordoned nodes", h.kubectl("get", "nodes", "-o", "jsonpath={..unschedulable}"))
	h.want(h.Run("/usr/local/bin/kubeadm", "upgrade", "plan", "v1.34.3"), 0, "Cluster version: 1.34.3")
}

func restoreCluster(h host) {
	objects, name := h.objects(), h.backUp()
	h.kubectl("create", "secret", "generic", "too-late", "--from-literal", "a=b")
	h.Must("kubetend", "backup", "restore", name, "--yes")
	token := h.token("control-plane")
	for n := 2; n <= 3; n++ {
		h.n(n).awaitProblem("epoch-superseded")
	}
	h.together(func() labtest.Result { return h.n(2).join(token, "--bundle", nextBundle) }, func() labtest.Result { return h.n(3).join(token, "--bundle", nextBundle) })
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("objects", h.n(3).objects(), objects)
	h.runOn("n4", "after-the-restore")
}
