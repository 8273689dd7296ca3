package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/health"
)

func TestTheCauseComesFirstAndHidesItsSymptoms(t *testing.T) {
	warning := func(code problem.Code) problem.Problem { return problem.Problem{Code: code, Severity: problem.Warning} }
	crash := func(name string) problem.Problem { return *health.CrashLoop(name, "", "", "") }
	for want, problems := range map[string]problem.List{
		"quorum-lost:error backup-overdue:warning":     {*health.Failing("", "", ""), crash("kube-apiserver"), warning("backup-overdue"), warning("quorum-lost")},
		"quorum-lost:error component-crashing:error":   {crash("etcd"), warning("quorum-lost")},
		"programs-damaged:error sandbox-failing:error": {{Code: "sandbox-failing", Severity: problem.Error}, warning("programs-damaged")},
		"address:error": {warning("quorum-lost"), warning("node-on-other-subnet"), warning("address")},
	} {
		var got []string
		for _, p := range ByCause(problems) {
			got = append(got, fmt.Sprint(p.Code, ":", p.Severity))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}
