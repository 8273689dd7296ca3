package problem

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the manual's tables of codes")

func TestTableHasJustTheCodesThatAreRaised(t *testing.T) {
	raised := raisedCodes(t, os.DirFS("../.."))
	listed := map[Code]bool{}
	for _, e := range Explanations() {
		if listed[e.Code] {
			t.Errorf("codes.go has %q twice", e.Code)
		}
		if listed[e.Code] = true; raised[e.Code] == "" {
			t.Errorf("nothing raises %q; remove its line from internal/base/problem/codes.go", e.Code)
		}
	}
	for _, code := range slices.Sorted(maps.Keys(raised)) {
		if !listed[code] {
			t.Errorf("internal/%s raises %q; add this to internal/base/problem/codes.go, and run go test ./internal/base/problem -update:\n"+
				`{%[2]q, areaDaemon, "What it means.", "What to do."},`, raised[code], code)
		}
	}
}

func TestExplanationsFitATable(t *testing.T) {
	code, sentence := regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`), regexp.MustCompile(`^[^|\n]{1,140}\.$`)
	for _, e := range Explanations() {
		if !code.MatchString(string(e.Code)) || !sentence.MatchString(e.Meaning) || !sentence.MatchString(e.Remedy) {
			t.Errorf("%q: want a code in lower case, and two short sentences without a |", e)
		}
	}
}

func TestManualListsEveryCode(t *testing.T) {
	const file, marker = "../../../docs/troubleshooting.md", "-update -->\n"
	manual, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, found := strings.Cut(string(manual), marker)
	if !found {
		t.Fatalf("%s has no place for the tables", file)
	}
	want := prose + marker + tables()
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, string(manual)); diff != "" {
		t.Errorf("%s is out of date; run go test ./internal/base/problem -update (-want +got):\n%s", file, diff)
	}
}

// tables has one for each area, in the order of their first codes.
func tables() string {
	var areas []Area
	rows := map[Area]string{}
	for _, e := range Explanations() {
		if rows[e.Area] == "" {
			areas = append(areas, e.Area)
		}
		rows[e.Area] += fmt.Sprintf("| `%s` | %s | %s |\n", e.Code, e.Meaning, e.Remedy)
	}
	var b strings.Builder
	for _, area := range areas {
		fmt.Fprintf(&b, "\n## %s\n\n| Code | Meaning | Remedy |\n|---|---|---|\n%s", area, rows[area])
	}
	return b.String()
}
