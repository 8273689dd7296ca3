package podnet

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
)

const natTable = "kubetend"

// family is what the rules need to know of an IP version.
type family struct {
	table nftables.TableFamily
	// Where a packet's header holds its addresses.
	source, destination uint32
	multicast           netip.Prefix
	// legacy is the program of the older backend, and legacyTables the file that lists its tables.
	legacy, legacyTables string
}

func families() []family {
	return []family{
		{nftables.TableFamilyIPv4, 12, 16, netip.MustParsePrefix("224.0.0.0/4"), "iptables-legacy", "/proc/thread-self/net/ip_tables_names"},
		{nftables.TableFamilyIPv6, 8, 24, netip.MustParsePrefix("ff00::/8"), "ip6tables-legacy", "/proc/thread-self/net/ip6_tables_names"},
	}
}

func (f family) chain() *nftables.Chain {
	return &nftables.Chain{
		Table:    &nftables.Table{Name: natTable, Family: f.table},
		Name:     "postrouting",
		Type:     nftables.ChainTypeNAT,
		Hooknum:  nftables.ChainHookPostrouting,
		Priority: nftables.ChainPriorityNATSource,
	}
}

// ensureNAT replaces each table that is not right, in one transaction.
func ensureNAT(n Network) error {
	conn := new(nftables.Conn)
	existing, err := tablesNamed(natTable)
	if err != nil {
		return err
	}
	for _, f := range families() {
		chain := f.chain()
		rules := f.masquerade(chain, n)
		if slices.ContainsFunc(existing, func(t *nftables.Table) bool { return t.Family == f.table }) {
			if holds(conn, chain, rules) {
				continue
			}
			conn.DelTable(chain.Table)
		}
		if len(rules) > 0 {
			conn.AddTable(chain.Table)
			conn.AddChain(chain)
			for _, rule := range rules {
				conn.AddRule(rule)
			}
		}
	}
	return conn.Flush()
}

// masquerade makes the rules for this node's pods. Multicast is exempt because
// bridged packets pass the same hook.
func (f family) masquerade(chain *nftables.Chain, n Network) []*nftables.Rule {
	exempt := f.own(append(slices.Clone(n.ClusterCIDRs), f.multicast))
	var rules []*nftables.Rule
	for _, pods := range f.own(n.NodeCIDRs) {
		exprs := matchPrefix(f.source, expr.CmpOpEq, pods)
		for _, cidr := range exempt {
			exprs = append(exprs, matchPrefix(f.destination, expr.CmpOpNeq, cidr)...)
		}
		rules = append(rules, &nftables.Rule{
			Table:    chain.Table,
			Chain:    chain,
			Exprs:    append(exprs, &expr.Masq{}),
			UserData: userdata.AppendString(nil, userdata.TypeComment, fmt.Sprintf("%s leaving %s", pods, f.own(n.ClusterCIDRs))),
		})
	}
	return rules
}

func (f family) own(cidrs []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(cidrs), func(cidr netip.Prefix) bool { return cidr.Addr().Is4() != f.multicast.Addr().Is4() })
}

func matchPrefix(offset uint32, op expr.CmpOp, cidr netip.Prefix) []expr.Any {
	network := cidr.Masked().Addr().AsSlice()
	size := uint32(len(network))
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(cidr.Bits(), cidr.Addr().BitLen()), Xor: make([]byte, size)},
		&expr.Cmp{Register: 1, Op: op, Data: network},
	}
}

// holds compares rules by their comments, which state all that varies. The
// expressions change form when a user saves and restores the rule set.
func holds(conn *nftables.Conn, chain *nftables.Chain, want []*nftables.Rule) bool {
	have, err := conn.GetRules(chain.Table, chain)
	return err == nil && len(want) > 0 &&
		slices.EqualFunc(have, want, func(a, b *nftables.Rule) bool { return bytes.Equal(a.UserData, b.UserData) })
}

func hasNAT(n Network) bool {
	return !slices.ContainsFunc(families(), func(f family) bool {
		rules := f.masquerade(f.chain(), n)
		return len(rules) > 0 && !holds(new(nftables.Conn), f.chain(), rules)
	})
}
