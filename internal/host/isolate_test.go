package host

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

// isolated runs the calling test again in namespaces of its own, and reports
// whether this is that run.
func isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv("KUBETEND_TEST_ISOLATED") != "" {
		return true
	}
	if os.Geteuid() != 0 {
		testenv.Skipf(t, "making namespaces needs root")
	}
	t.Parallel()
	out := sh(t, `exec sh testdata/isolate.sh "$1" -test.v -test.run "^$2\$" -test.timeout 1m`, os.Args[0], t.Name())
	if strings.Contains(out, "--- SKIP") {
		t.Skip(out)
	}
	return false
}

func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func expect(t *testing.T, script, want string) {
	t.Helper()
	if got := sh(t, script); got != want {
		t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantProblem(t *testing.T, err error, code problem.Code, text string) {
	t.Helper()
	p, ok := errors.AsType[*problem.Problem](err)
	if !ok || p.Code != code || p.Remedy == "" || !strings.Contains(err.Error()+p.Evidence, text) {
		t.Errorf("got %v (%+v), want the problem %s mentioning %q", err, p, code, text)
	}
}
