package podnet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// batchSize keeps the kernel's answers to a transaction within a socket buffer.
const batchSize = 32

// listTables finds none on a kernel without nf_tables.
func listTables() ([]*nftables.Table, error) {
	tables, err := new(nftables.Conn).ListTables()
	if err != nil && !errors.Is(err, unix.EPROTONOSUPPORT) && !errors.Is(err, unix.EINVAL) {
		return nil, fmt.Errorf("list the nftables tables: %w", err)
	}
	return tables, nil
}

func tablesNamed(name string) ([]*nftables.Table, error) {
	tables, err := listTables()
	return slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != name }), err
}

func removeTables(name string) error {
	tables, err := tablesNamed(name)
	if err != nil {
		return err
	}
	conn := new(nftables.Conn)
	for _, table := range tables {
		conn.DelTable(table)
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", name, err)
	}
	return nil
}

// removeChains removes the chosen chains of a table and the rules that lead to them.
func removeChains(table *nftables.Table, doomed func(chain string) bool) error {
	conn := new(nftables.Conn)
	all, err := conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(c *nftables.Chain) bool { return c.Table.Name != table.Name })
	chains := slices.DeleteFunc(slices.Clone(all), func(c *nftables.Chain) bool { return !doomed(c.Name) })
	if len(chains) == 0 {
		return nil
	}
	leadsThere := func(rule *nftables.Rule) bool {
		return slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool {
			verdict, ok := e.(*expr.Verdict)
			return ok && doomed(verdict.Chain)
		})
	}
	for _, chain := range all {
		if !doomed(chain.Name) {
			if _, err := removeRules(chain, leadsThere); err != nil {
				return err
			}
		}
	}
	// The chains lead to one another, so all must be empty before any can go.
	for _, step := range []func(*nftables.Chain){conn.FlushChain, conn.DelChain} {
		for batch := range slices.Chunk(chains, batchSize) {
			for _, chain := range batch {
				step(chain)
			}
			if err := conn.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeRules removes the chosen rules of a chain, and says how many are left.
func removeRules(chain *nftables.Chain, doomed func(*nftables.Rule) bool) (left int, err error) {
	conn := new(nftables.Conn)
	rules, err := conn.GetRules(chain.Table, chain)
	if err != nil {
		return 0, err
	}
	for _, rule := range rules {
		if !doomed(rule) {
			left++
		} else if err := errors.Join(conn.DelRule(rule), conn.Flush()); err != nil {
			return 0, err
		}
	}
	return left, nil
}
