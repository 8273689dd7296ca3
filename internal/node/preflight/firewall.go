package preflight

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// checkFirewall only warns, since it cannot tell what a rule set lets through.
// A firewall whose rules mention the pods is taken to be set up for them.
func (n node) checkFirewall(context.Context) (problem.List, error) {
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
	return nil, nil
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
