package preflight

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/podnet"
	"github.com/kubetend/kubetend/internal/problem"
)

// checkFirewall only warns, since it cannot tell what a rule set lets through.
// A firewall whose rules mention the pods is taken to be set up for them.
func (n node) checkFirewall(ctx context.Context) (problem.List, error) {
	running, err := n.processes()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(running, func(p process) bool { return p.name == "firewalld" }) {
		return slices.Concat(
			n.admitPods("firewalld", n.text("etc/firewalld/zones/trusted.xml"), "firewall-cmd --permanent --zone=trusted --add-source=%s && firewall-cmd --reload"),
			n.admitNodes("firewalld", n.texts("etc/firewalld/zones/*.xml"), "firewall-cmd --permanent --add-port=%s && firewall-cmd --reload")), nil
	}
	if slices.Contains(strings.Fields(n.text("etc/ufw/ufw.conf")), "ENABLED=yes") {
		rules := n.texts("etc/ufw/user*.rules")
		return slices.Concat(
			n.admitPods("ufw", rules, "ufw allow from %[1]s && ufw route allow from %[1]s && ufw route allow to %[1]s"),
			n.admitNodes("ufw", rules, "ufw allow %s")), nil
	}
	// An add-on pod network opens the way for itself, and only root can read the rules.
	if n.Config.Network.CNI == config.CNINone || !n.Facts.Root {
		return nil, nil
	}
	drops, err := n.forwardDrops(ctx)
	var findings problem.List
	for _, drop := range drops {
		if slices.ContainsFunc(n.Config.Network.PodCIDRs, drop.affects) {
			findings = append(findings, warning("the host drops forwarded packets, which cuts pods off",
				fmt.Sprintf("%s has the policy drop and no rule for %s.", drop.chain, podnet.Bridge),
				"Run, and add to the rules that the host loads at boot: "+drop.command)...)
		}
	}
	return findings, err
}

func (n node) admitPods(firewall, rules, command string) problem.List {
	var findings problem.List
	for _, cidr := range n.Config.Network.PodCIDRs {
		if !strings.Contains(rules, cidr.String()) {
			findings = append(findings, warning(firewall+" is active and may block the traffic of pods",
				fmt.Sprintf("Its saved rules do not admit %s.", cidr), "Run: "+fmt.Sprintf(command, cidr))...)
		}
	}
	return findings
}

func (n node) admitNodes(firewall, rules, command string) problem.List {
	var closed, commands []string
	for _, port := range n.Open {
		if number, _, _ := strings.Cut(port, "/"); !regexp.MustCompile(`\b` + number + `\b`).MatchString(rules) {
			closed, commands = append(closed, port), append(commands, fmt.Sprintf(command, port))
		}
	}
	if closed == nil {
		return nil
	}
	return warning(firewall+" is active and may block the other nodes", "Its saved rules do not name "+strings.Join(closed, ", ")+".", "Run: "+strings.Join(commands, " && "))
}

// forwardDrop is a chain that drops forwarded packets by default.
type forwardDrop struct {
	family nftables.TableFamily
	chain  string
	// command exempts the pods' bridge.
	command string
}

func (d forwardDrop) affects(cidr netip.Prefix) bool {
	return d.family == nftables.TableFamilyINet || (d.family == nftables.TableFamilyIPv4) == cidr.Addr().Is4()
}

func iptablesDrop(family nftables.TableFamily, program string) forwardDrop {
	return forwardDrop{family, "The FORWARD chain of " + program,
		fmt.Sprintf("%[1]s -I FORWARD -i %[2]s -j ACCEPT && %[1]s -I FORWARD -o %[2]s -j ACCEPT", program, podnet.Bridge)}
}

func forwardDrops(ctx context.Context) ([]forwardDrop, error) {
	drops, err := legacyDrops(ctx)
	if err != nil || host.ProbeNFTables() != nil {
		return drops, err
	}
	chains, err := new(nftables.Conn).ListChains()
	if err != nil {
		return drops, err
	}
	keywords := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet"}
	for _, c := range chains {
		keyword, routed := keywords[c.Table.Family]
		if !routed || !dropsForwarded(c) {
			continue
		}
		switch exempt, err := mentionsBridge(c); {
		case err != nil:
			return drops, err
		case exempt:
		case c.Table.Name == "filter" && c.Name == "FORWARD" && keyword != "inet":
			drops = append(drops, iptablesDrop(c.Table.Family, keyword+"tables"))
		default:
			name := keyword + " " + c.Table.Name + " " + c.Name
			drops = append(drops, forwardDrop{c.Table.Family, "The nftables chain " + name,
				fmt.Sprintf("nft insert rule %[1]s iifname %[2]s accept && nft insert rule %[1]s oifname %[2]s accept", name, podnet.Bridge)})
		}
	}
	return drops, nil
}

func dropsForwarded(c *nftables.Chain) bool {
	return c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
}

func mentionsBridge(c *nftables.Chain) (bool, error) {
	rules, err := new(nftables.Conn).GetRules(c.Table, c)
	for _, rule := range rules {
		for _, e := range rule.Exprs {
			if cmp, ok := e.(*expr.Cmp); ok && string(bytes.TrimRight(cmp.Data, "\x00")) == podnet.Bridge {
				return true, nil
			}
		}
	}
	return false, err
}

// legacyDrops asks only about tables that exist, since asking creates them.
func legacyDrops(ctx context.Context) ([]forwardDrop, error) {
	var drops []forwardDrop
	for _, backend := range []struct {
		family          nftables.TableFamily
		program, tables string
	}{
		{nftables.TableFamilyIPv4, "iptables-legacy", "/proc/net/ip_tables_names"},
		{nftables.TableFamilyIPv6, "ip6tables-legacy", "/proc/net/ip6_tables_names"},
	} {
		tables, _ := os.ReadFile(backend.tables)
		path, ok := host.Program(backend.program)
		if !ok || !bytes.Contains(tables, []byte("filter")) {
			continue
		}
		rules, err := exec.CommandContext(ctx, path, "--wait", "-S", "FORWARD").Output()
		if err != nil {
			return drops, fmt.Errorf("%s -S FORWARD: %w", backend.program, err)
		}
		if bytes.Contains(rules, []byte("-P FORWARD DROP")) && !bytes.Contains(rules, []byte(" "+podnet.Bridge+" ")) {
			drops = append(drops, iptablesDrop(backend.family, backend.program))
		}
	}
	return drops, nil
}
