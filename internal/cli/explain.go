package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// explainCode is doctor --explain.
func (a *app) explainCode(code problem.Code) error {
	var similar []string
	for _, e := range problem.Explanations() {
		if e.Code == code {
			return a.print(e, func(w io.Writer) {
				fmt.Fprintf(w, "Code:\t%s\nArea:\t%s\nMeaning:\t%s\nRemedy:\t%s\n", e.Code, e.Area, e.Meaning, e.Remedy)
			})
		}
		if strings.Contains(string(e.Code), strings.ToLower(string(code))) {
			similar = append(similar, string(e.Code))
		}
	}
	if similar == nil {
		return usageError{fmt.Errorf("there is no problem code %q; a problem shows its code in brackets", code)}
	}
	return usageError{fmt.Errorf("there is no problem code %q; there are %s", code, strings.Join(similar, ", "))}
}
