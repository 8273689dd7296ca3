package host

import (
	"fmt"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeNodeName marks a host name from which no Node name can be made.
const CodeNodeName problem.Code = "node-name"

// A Node's name is also the value of its kubernetes.io/hostname label.
const maxNodeName = 63

// NodeName makes a valid Node name from a host name: in lower case, with a
// hyphen for each character that is not allowed, and cut to 63 characters.
func NodeName(hostname string) (string, error) {
	allowed := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' || r == '.' {
			return r
		}
		return '-'
	}, strings.ToLower(hostname))

	var labels []string
	for label := range strings.SplitSeq(allowed, ".") {
		if label = strings.Trim(label, "-"); label != "" {
			labels = append(labels, label)
		}
	}
	if len(labels) == 0 {
		return "", &problem.Problem{
			Code: CodeNodeName, Severity: problem.Error,
			Message: fmt.Sprintf("no Node name can be made from the host name %q", hostname),
			Remedy:  "Set name in the config.",
		}
	}
	name := strings.Join(labels, ".")
	return strings.TrimRight(name[:min(len(name), maxNodeName)], "-."), nil
}
