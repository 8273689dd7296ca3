//go:build lab

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// namedWithin is how soon a node has to stop saying that it is ready.
const namedWithin = time.Minute

// leadsWith waits until the node is not ready, and its first problem has the code and the texts.
func (h host) leadsWith(code string, texts ...string) {
	h.t.Helper()
	h.awaitStatus("the first problem "+code, func(s status) bool {
		if s.Ready || len(s.Problems) == 0 || s.Problems[0].Code != code {
			return false
		}
		p := s.Problems[0]
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(p.Message+p.Evidence+p.Remedy, text) })
	})
}

// names brings about a fault that kubetend cannot repair, which has to end "ready" in time, and then removes it.
func (h host) names(code string, fault, cure func(), texts ...string) {
	h.t.Helper()
	fault()
	began := time.Now()
	h.leadsWith(code, texts...)
	took := time.Since(began).Round(time.Second)
	if h.t.Logf("%s was named after %s", code, took); took > namedWithin {
		h.t.Errorf("that is later than %s", namedWithin)
	}
	h.want(h.Run("kubetend", "doctor"), 1, code)
	cure()
	h.awaitReady()
	h.awaitNoProblem(code)
}

func TestReadyMeansThatAWorkloadWorks(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	h.Must("kubetend", "up", "--bundle", bundle)
	h.startWeb()
	h.names("dns-failing", h.script("kubectl -n kube-system scale deployment coredns --replicas 0"), h.script("kubectl -n kube-system scale deployment coredns --replicas 1"))
	h.heals("objects", h.script("kubectl -n kube-system delete deployment/coredns daemonset/kube-proxy service/kube-dns"), "coredns", "kube-proxy", "kube-dns")
	h.awaitWeb()
	h.empty("what the probe has left among the pods", h.grep("probe|trial", "kubectl get pods,namespaces --all-namespaces; ctr -n k8s.io containers list"))
}
