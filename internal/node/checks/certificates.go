package checks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// The problems of certificates that expire soon.
const (
	CodeCertificatesDue problem.Code = "certificates-due"
	CodeAuthorityAging  problem.Code = "ca-expiring"
)

func (c *checker) certificateChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: repair.Certificates, Budget: 60, Detect: c.findDueCertificates, Repair: c.byOperation(repair.Certificates, "renewed all of the node's certificates")},
		{Name: "authorities", Every: time.Minute, Unhurried: true, Detect: c.findAgingAuthorities},
	}
}

// due returns the CAs, or the other certificates, that are due for renewal, earliest expiry first.
func (c *checker) due(authorities bool) []pki.Certificate {
	list := slices.DeleteFunc(c.Current().Certificates(), func(each pki.Certificate) bool {
		return each.Authority != authorities || each.Rotates || each.Due.IsZero() || time.Now().Before(each.Due)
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

func (c *checker) findDueCertificates(context.Context) error {
	due := c.due(false)
	if len(due) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeCertificatesDue, Severity: problem.Warning, Message: "certificates are near their end, first " + due[0].Path,
		Evidence: ending(due[:1]), Remedy: "kubetend renews them by itself; 'kubetend certs renew' does so at once",
	}
}

func (c *checker) findAgingAuthorities(context.Context) error {
	due := c.due(true)
	if len(due) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeAuthorityAging, Severity: problem.Warning, Message: "a CA of the cluster is near its end, and nothing renews it", Evidence: ending(due),
		Remedy: "sign a longer certificate with the same key and subject, put it on every node, and run 'kubetend certs renew' on each",
	}
}
