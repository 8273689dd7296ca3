package podnet

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/host"
)

// iptablesTable is one table as iptables-save prints it.
type iptablesTable struct {
	name   string
	chains []string
	rules  []iptablesRule
}

type iptablesRule struct {
	chain, target string
	// spec is what follows -A, which -D takes as it stands.
	spec string
}

// pruneIPTables removes the chains that choose picks from each table, and the
// rules that lead to them. The program is iptables or one of its kin.
func pruneIPTables(ctx context.Context, program string, choose func(iptablesTable) map[string]bool) error {
	saved, err := runTool(ctx, "", program+"-save")
	if err != nil {
		return err
	}
	var script strings.Builder
	for _, table := range parseSaved(saved) {
		script.WriteString(table.without(choose(table)))
	}
	if script.Len() == 0 {
		return nil
	}
	_, err = runTool(ctx, script.String(), program+"-restore", "--noflush", "--wait")
	return err
}

// without returns the input for iptables-restore that removes the chains.
func (t iptablesTable) without(doomed map[string]bool) string {
	var jumps, flushes, deletions string
	for _, rule := range t.rules {
		if doomed[rule.target] && !doomed[rule.chain] {
			jumps += "-D " + rule.spec + "\n"
		}
	}
	for _, chain := range t.chains {
		if doomed[chain] {
			flushes += "-F " + chain + "\n"
			deletions += "-X " + chain + "\n"
		}
	}
	if deletions == "" {
		return ""
	}
	return "*" + t.name + "\n" + jumps + flushes + deletions + "COMMIT\n"
}

func parseSaved(saved string) []iptablesTable {
	quoted := regexp.MustCompile(`"(\\.|[^"\\])*"`)
	var (
		tables []iptablesTable
		table  iptablesTable
	)
	for line := range strings.SplitSeq(saved, "\n") {
		// A comment can hold anything, even what looks like a jump.
		switch words := strings.Fields(quoted.ReplaceAllString(line, `""`)); {
		case strings.HasPrefix(line, "*"):
			table = iptablesTable{name: line[1:]}
		case strings.HasPrefix(line, ":"):
			table.chains = append(table.chains, words[0][1:])
		case len(words) > 1 && words[0] == "-A":
			rule := iptablesRule{chain: words[1], spec: strings.TrimPrefix(line, "-A ")}
			// A jump to a chain takes no options, so it ends its line.
			if flag := words[len(words)-2]; flag == "-j" || flag == "-g" {
				rule.target = words[len(words)-1]
			}
			table.rules = append(table.rules, rule)
		case line == "COMMIT":
			tables = append(tables, table)
		}
	}
	return tables
}

func runTool(ctx context.Context, input, name string, args ...string) (string, error) {
	path, ok := host.Program(name)
	if !ok {
		return "", fmt.Errorf("the host has no %s", name)
	}
	var stderr bytes.Buffer
	cmd := command.New(ctx, path, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
