package podnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"

	"github.com/kubetend/kubetend/internal/host"
)

// portMapDispatch is the chain of iptables that leads to each pod's.
const portMapDispatch = "CNI-HOSTPORT-DNAT"

// removePortMaps removes portmap's rules for a network from both of its
// backends. What it shares between networks goes only with the last mapping.
func removePortMaps(ctx context.Context, network string, containers map[string]bool) error {
	tables, err := tablesNamed("cni_hostport")
	errs := []error{err}
	for _, table := range tables {
		errs = append(errs, removeNFTPortMaps(table, containers))
	}
	for _, program := range []string{"iptables", "ip6tables"} {
		if _, ok := host.Program(program + "-save"); ok {
			errs = append(errs, pruneIPTables(ctx, program, func(t iptablesTable) map[string]bool { return portMapChains(t, network) }))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("remove the rules for host ports: %w", err)
	}
	return nil
}

// portMapChains finds each pod's chain by the comment on the rule that leads to it.
func portMapChains(t iptablesTable, network string) map[string]bool {
	doomed, shared := map[string]bool{}, false
	for _, rule := range t.rules {
		switch {
		case rule.chain != portMapDispatch:
		case strings.Contains(rule.spec, `dnat name: \"`+network+`\"`):
			doomed[rule.target] = true
		default:
			shared = true
		}
	}
	for _, chain := range []string{portMapDispatch, "CNI-HOSTPORT-SETMARK", "CNI-HOSTPORT-MASQ"} {
		doomed[chain] = !shared
	}
	return doomed
}

// removeNFTPortMaps finds rules by their comment, which is the container's ID.
func removeNFTPortMaps(table *nftables.Table, containers map[string]bool) error {
	shared := false
	for _, name := range []string{"hostports", "hostip_hostports", "masquerading"} {
		left, err := removeRules(&nftables.Chain{Table: table, Name: name}, func(rule *nftables.Rule) bool {
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			return containers[comment]
		})
		if err != nil {
			return err
		}
		shared = shared || left > 0
	}
	if shared {
		return nil
	}
	conn := new(nftables.Conn)
	conn.DelTable(table)
	return conn.Flush()
}

// portMapRules returns the comments of the rules by which portmap forwards host ports. They name each pod's sandbox.
func portMapRules(ctx context.Context) (string, error) {
	var comments strings.Builder
	tables, err := tablesNamed("cni_hostport")
	for _, table := range tables {
		rulesOf := func(chain string) []*nftables.Rule {
			rules, _ := new(nftables.Conn).GetRules(table, &nftables.Chain{Name: chain}) // A chain that is gone has none.
			return rules
		}
		if len(rulesOf("prerouting")) == 0 {
			continue
		}
		for _, rule := range slices.Concat(rulesOf("hostports"), rulesOf("hostip_hostports")) {
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			comments.WriteString(comment + "\n")
		}
	}
	for _, program := range []string{"iptables", "ip6tables"} {
		// A program that is missing, or lacks the chain, has no such rules.
		if entry, _ := runTool(ctx, "", program, "--wait", "-t", "nat", "-S", "PREROUTING"); strings.Contains(entry, "-j "+portMapDispatch) {
			rules, _ := runTool(ctx, "", program, "--wait", "-t", "nat", "-S", portMapDispatch)
			comments.WriteString(rules)
		}
	}
	return comments.String(), err
}
