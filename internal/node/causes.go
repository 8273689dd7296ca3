package node

import (
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/checks"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/node/workload"
)

// cause is a kind of problem from which others follow.
type cause struct {
	code problem.Code
	// hides lists the codes of the problems that are only its symptoms.
	hides []problem.Code
}

// causes lists them, the deepest first.
func causes() []cause {
	links := []problem.Code{kube.CodeAdmission, workload.CodeKubelet, workload.CodeSandbox, workload.CodeService, workload.CodeDNS, workload.CodePeers}
	apiDown := slices.Concat(links, []problem.Code{
		health.Unhealthy, health.Crashing, checks.CodeCrashed, checks.CodeBackOff, status.CodeDutyFailed, cluster.CodeVoterDown,
	})
	return []cause{
		{member.CodeReadOnly, []problem.Code{workload.CodeSandbox}},
		{checks.CodeDiskFull, []problem.Code{checks.CodeDiskLow}},
		{host.CodeAddress, append(apiDown, cluster.CodeUnreachable, cluster.CodeNoQuorum, podnet.CodeOtherSubnet)},
		{checks.CodeProgramsDamaged, nil},
		{checks.CodeRuntimeStore, apiDown},
		{checks.CodeFilesDamaged, nil},
		{checks.CodeHung, nil},
		{checks.CodeDatastoreDamaged, apiDown},
		{checks.CodeDatastoreFull, apiDown},
		{cluster.CodeNoQuorum, apiDown},
		{kube.CodeWebhook, apiDown},
		{checks.CodeNodeDeleted, apiDown},
		{checks.CodeObjectsMissing, nil},
		{checks.CodeSysctls, nil},
		{checks.CodeNetworkDamaged, nil},
		{checks.CodeServiceRules, nil},
		{podnet.CodeForwardDrops, nil},
	}
}

// ByCause orders the problems of a node that is not ready. The causes come first, as errors, and
// what only follows from one is left out.
func ByCause(problems problem.List) problem.List {
	ordered, rest := problem.List{}, slices.Clone(problems)
	for _, c := range causes() {
		before := len(ordered)
		for _, p := range rest {
			if p.Code == c.code {
				p.Severity = problem.Error
				ordered = append(ordered, p)
			}
		}
		if len(ordered) > before {
			rest = slices.DeleteFunc(rest, func(p problem.Problem) bool {
				// A datastore that keeps exiting may be why the quorum is lost.
				return p.Code == c.code || slices.Contains(c.hides, p.Code) && (c.code != cluster.CodeNoQuorum || !health.IsCrashLoop(p, distro.Datastore))
			})
		}
	}
	return append(ordered, rest...)
}
