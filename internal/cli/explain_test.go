package cli

import (
	"strings"
	"testing"
)

func TestDoctorExplainsACode(t *testing.T) {
	for _, c := range []struct {
		args   string
		status int
		output string
	}{
		{"--explain two-voters", exitOK, "Remedy:   Join a third"},
		{"--explain swap -o json", exitOK, `"area": "Preflight checks"`},
		{"--explain Quorum", exitUsage, "quorum-lost, would-break-quorum"},
		{"--explain nonsense -o json", exitUsage, `"error": "there is no problem code`},
		{"--explain=", exitUsage, "two-voters"},
		{"--explain swap -f -", exitUsage, "--help"},
	} {
		var output strings.Builder
		status := Run(t.Context(), strings.Fields("doctor "+c.args), strings.NewReader(""), &output, &output)
		if status != c.status || !strings.Contains(output.String(), c.output) {
			t.Errorf("%s: exit status %d\n%s", c.args, status, &output)
		}
	}
}
