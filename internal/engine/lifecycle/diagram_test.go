package lifecycle

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// diagram draws the table, with one arrow for each pair of different states.
func diagram() string {
	var arrows []string
	labels := map[string][]string{}
	for _, r := range table() {
		for _, from := range r.from {
			if from == r.to {
				continue
			}
			arrow := fmt.Sprintf("%s --> %s", from, r.to)
			if labels[arrow] == nil {
				arrows = append(arrows, arrow)
			}
			var triggers []string
			for _, trigger := range r.on {
				triggers = append(triggers, strings.ReplaceAll(string(trigger), ":", ""))
			}
			label := strings.Join(triggers, ", ")
			if r.when.name != "" {
				label += " (" + r.when.name + ")"
			}
			labels[arrow] = append(labels[arrow], label)
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "stateDiagram-v2\n    [*] --> %s\n", New().State)
	for _, arrow := range arrows {
		fmt.Fprintf(&b, "    %s: %s\n", arrow, strings.Join(labels[arrow], ", "))
	}
	return b.String()
}

func TestDiagramIsCurrent(t *testing.T) {
	const page = "../../../docs/architecture.md"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("stateDiagram-v2\n[^`]*")
	if string(block.Find(text)) == diagram() {
		return
	}
	if os.Getenv("UPDATE") == "" {
		t.Fatalf("the state diagram in %s is out of date; run this test with UPDATE=1", page)
	}
	if err := os.WriteFile(page, block.ReplaceAllLiteral(text, []byte(diagram())), 0o644); err != nil {
		t.Fatal(err)
	}
}
