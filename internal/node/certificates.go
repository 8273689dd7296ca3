package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// The problems of certificates that near their end.
const (
	CodeCertificatesDue problem.Code = "certificates-due"
	CodeAuthorityAging  problem.Code = "ca-expiring"
)

func (n *Node) inventory() []pki.Certificate {
	w := n.current()
	return n.certs.Read(w.driver.Certificates(w.site))
}

// Certificates lists those in use, compared with what is served. It needs no daemon.
func (n *Node) Certificates(ctx context.Context) ([]pki.Certificate, error) {
	if !n.store.Get().Node.HasCluster() {
		_, err := n.member(false)
		return nil, err
	}
	list := n.inventory()
	var wg sync.WaitGroup
	for i := range list {
		wg.Go(func() { list[i].Compare(ctx) })
	}
	wg.Wait()
	return list, nil
}

// due returns the certificates of one kind whose time has come, the first to end first.
func (n *Node) due(authorities bool) []pki.Certificate {
	list := slices.DeleteFunc(n.inventory(), func(c pki.Certificate) bool {
		return c.Authority != authorities || c.Rotates || c.Due.IsZero() || time.Now().Before(c.Due)
	})
	slices.SortStableFunc(list, func(a, b pki.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return list
}

func ending(list []pki.Certificate) string {
	var lines []string
	for _, c := range list {
		lines = append(lines, fmt.Sprintf("%s ends at %s", c.Path, c.NotAfter.UTC().Format(time.RFC3339)))
	}
	return strings.Join(lines, "\n")
}

func (n *Node) findDueCertificates(context.Context) error {
	due := n.due(false)
	if len(due) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeCertificatesDue, Severity: problem.Warning, Message: "certificates are near their end, first " + due[0].Path,
		Evidence: ending(due[:1]), Remedy: "kubetend renews them by itself; 'kubetend certs renew' does so at once",
	}
}

func (n *Node) findAgingAuthorities(context.Context) error {
	due := n.due(true)
	if len(due) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeAuthorityAging, Severity: problem.Warning, Message: "a CA of the cluster is near its end, and nothing renews it", Evidence: ending(due),
		Remedy: "sign a longer certificate with the same key and subject, put it on every node, and run 'kubetend certs renew' on each",
	}
}
