package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

// This file lets the pods' packets through a forward chain whose policy is to drop, as Docker
// leaves one. The rules go last, so whatever the host drops by a rule of its own stays dropped.

// CodeForwardDrops is the problem of a host that drops the pods' packets.
const CodeForwardDrops problem.Code = "pod-traffic-dropped"

// admission is the comment on those rules.
const admission = "kubetend-pods"

// closedChain is a forward chain that drops by default, and has no rules for the pods.
type closedChain struct {
	name  string
	admit func() error
}

// CheckAdmitted fails if [Admit] has something to do.
func CheckAdmitted(ctx context.Context, pods []netip.Prefix) error {
	closed, err := closedChains(ctx, pods)
	if closed == nil {
		return err
	}
	return &problem.Problem{
		Code: CodeForwardDrops, Severity: problem.Error, Message: "the host drops forwarded packets, so pods reach neither DNS nor each other",
		Evidence: closed[0].name + " has the policy drop.", Remedy: fmt.Sprintf("kubetend admits them by itself; if it may not, accept what comes from and goes to %v there", pods),
	}
}

// Admit accepts what comes from or goes to the pods' networks in every such chain.
func Admit(ctx context.Context, pods []netip.Prefix) error {
	closed, err := closedChains(ctx, pods)
	for _, chain := range closed {
		if failure := chain.admit(); failure != nil {
			err = errors.Join(err, fmt.Errorf("admit the pods in %s: %w", chain.name, failure))
		}
	}
	return err
}

func closedChains(ctx context.Context, pods []netip.Prefix) (closed []closedChain, err error) {
	if pods == nil {
		return nil, nil
	}
	chains, err := forwardChains()
	for _, chain := range chains {
		rules := admissions(chain, pods)
		if rules == nil || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		have, errRules := new(nftables.Conn).GetRules(chain.Table, chain)
		if err = errors.Join(err, errRules); errRules == nil && !slices.ContainsFunc(have, func(r *nftables.Rule) bool { return acceptsPods(r, pods) }) {
			closed = append(closed, closedChain{"The chain " + chain.Name + " of the table " + chain.Table.Name, func() error {
				conn := new(nftables.Conn)
				for _, rule := range rules {
					conn.AddRule(rule)
				}
				return conn.Flush()
			}})
		}
	}
	for _, f := range families() {
		table, errTable := f.legacyForward(ctx)
		if err = errors.Join(err, errTable); len(f.own(pods)) == 0 || !strings.Contains(table, "-P FORWARD DROP") || legacyAcceptsPods(table, pods) {
			continue
		}
		var script strings.Builder
		for _, cidr := range f.own(pods) {
			fmt.Fprintf(&script, "-A FORWARD -s %s -m comment --comment %s -j ACCEPT\n-A FORWARD -d %[1]s -m comment --comment %[2]s -j ACCEPT\n", cidr, admission)
		}
		closed = append(closed, closedChain{"The chain FORWARD of " + f.legacy, func() error { return f.changeLegacy(ctx, script.String()) }})
	}
	return closed, err
}

func forwardChains() ([]*nftables.Chain, error) {
	if tables, err := listTables(); len(tables) == 0 {
		return nil, err
	}
	chains, err := new(nftables.Conn).ListChains()
	return slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward }), err
}

// admissions keeps to what iptables can read back, as the chain may be one of its own.
func admissions(chain *nftables.Chain, pods []netip.Prefix) (rules []*nftables.Rule) {
	for _, f := range families() {
		var ofFamily []expr.Any
		if chain.Table.Family == nftables.TableFamilyINet {
			ofFamily = []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{byte(f.table)}}}
		} else if chain.Table.Family != f.table {
			continue
		}
		for _, cidr := range f.own(pods) {
			for _, offset := range []uint32{f.source, f.destination} {
				rules = append(rules, &nftables.Rule{
					Table: chain.Table, Chain: chain, UserData: userdata.AppendString(nil, userdata.TypeComment, admission),
					Exprs: slices.Concat(ofFamily, matchPrefix(offset, expr.CmpOpEq, cidr), []expr.Any{&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictAccept}}),
				})
			}
		}
	}
	return rules
}

// acceptsPods takes a rule of the host's own that accepts by the pods' bridge or network for enough.
func acceptsPods(rule *nftables.Rule, pods []netip.Prefix) bool {
	var names, accepts bool
	for _, e := range rule.Exprs {
		switch e := e.(type) {
		case *expr.Verdict:
			accepts = e.Kind == expr.VerdictAccept
		case *expr.Cmp:
			// Either may be padded, or cut to its length.
			operand := bytes.TrimRight(e.Data, "\x00")
			isNetwork := func(cidr netip.Prefix) bool {
				return bytes.Equal(operand, bytes.TrimRight(cidr.Masked().Addr().AsSlice(), "\x00"))
			}
			names = names || e.Op == expr.CmpOpEq && (string(operand) == Bridge || slices.ContainsFunc(pods, isNetwork))
		}
	}
	return names && accepts
}

func legacyAcceptsPods(table string, pods []netip.Prefix) bool {
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		isNetwork := func(cidr netip.Prefix) bool { return slices.Contains(words, cidr.Masked().String()) }
		if slices.Contains(words, "ACCEPT") && !slices.Contains(words, "!") && (slices.Contains(words, Bridge) || slices.ContainsFunc(pods, isNetwork)) {
			return true
		}
	}
	return false
}

// isAdmission also knows one that has been through iptables-save and iptables-restore.
func isAdmission(rule *nftables.Rule) bool {
	comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
	return comment == admission || slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool {
		match, is := e.(*expr.Match)
		if !is {
			return false
		}
		text, is := match.Info.(*xt.Comment)
		return is && *text == admission
	})
}

// legacyForward lists the chain of the older backend. It asks only about a table that exists, since asking creates it.
func (f family) legacyForward(ctx context.Context) (string, error) {
	tables, _ := os.ReadFile(f.legacyTables) // A kernel without that backend has none.
	if _, installed := host.Program(f.legacy); !installed || !strings.Contains(string(tables), "filter") {
		return "", nil
	}
	return runTool(ctx, "", f.legacy, "--wait", "-S", "FORWARD")
}

func (f family) changeLegacy(ctx context.Context, script string) error {
	_, err := runTool(ctx, "*filter\n"+script+"COMMIT\n", f.legacy+"-restore", "--noflush", "--wait")
	return err
}

func removeAdmissions(ctx context.Context) error {
	chains, err := forwardChains()
	for _, chain := range chains {
		_, errRules := removeRules(chain, isAdmission)
		err = errors.Join(err, errRules)
	}
	for _, f := range families() {
		table, errTable := f.legacyForward(ctx)
		var script strings.Builder
		for line := range strings.Lines(table) {
			if strings.Contains(line, admission) {
				script.WriteString("-D" + strings.TrimPrefix(line, "-A"))
			}
		}
		if err = errors.Join(err, errTable); script.Len() > 0 {
			err = errors.Join(err, f.changeLegacy(ctx, script.String()))
		}
	}
	return err
}
