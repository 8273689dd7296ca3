package e2e

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEachLongScenarioIsInOnePart(t *testing.T) {
	table, err := os.ReadFile("parts.txt")
	if err != nil {
		t.Fatal(err)
	}
	short, withLong := testsWithTags(t, "lab"), testsWithTags(t, "lab", "e2e")
	long := slices.DeleteFunc(slices.Clone(withLong), func(name string) bool { return slices.Contains(short, name) })

	entry := regexp.MustCompile(`^[1-9][0-9]* (\w+)\n$`)
	listed := map[string]int{}
	for line := range strings.Lines(string(table)) {
		switch match := entry.FindStringSubmatch(line); {
		case line == "\n" || line[0] == '#':
		case match == nil || !slices.Contains(long, match[1]):
			t.Errorf("parts.txt: %q is not a number and a long scenario", line)
		default:
			listed[match[1]]++
		}
	}
	for _, name := range long {
		if listed[name] != 1 {
			t.Errorf("parts.txt must list %s once, and does so %d times", name, listed[name])
		}
	}
	for _, name := range testsWithTags(t, "lab", "e2e", "vm") {
		if !slices.Contains(withLong, name) && !strings.HasPrefix(name, "TestVM") {
			t.Errorf("'make e2e-vm' does not run %s, as its name does not begin with TestVM", name)
		}
	}
}

// testsWithTags lists the tests that this package has when it is built with the tags.
func testsWithTags(t *testing.T, tags ...string) (names []string) {
	t.Helper()
	builder := build.Default
	builder.BuildTags = tags
	pkg, err := builder.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range slices.Concat(pkg.TestGoFiles, pkg.XTestGoFiles) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Recv == nil && strings.HasPrefix(f.Name.Name, "Test") && f.Name.Name != "TestMain" {
				names = append(names, f.Name.Name)
			}
		}
	}
	return names
}
