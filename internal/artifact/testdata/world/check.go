package world

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// WantError fails the test unless err, with its codes, evidence and remedies,
// says all of parts. It returns that text.
func WantError(t testing.TB, err error, parts ...string) string {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	text := fmt.Sprintf("%v %+v", err, []problem.Problem(problem.From(err, "", "")))
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("the error lacks %q:\n%s", part, text)
		}
	}
	return text
}
