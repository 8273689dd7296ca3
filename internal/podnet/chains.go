package podnet

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kubetend/kubetend/internal/host"
)

// removeChainsNamed removes chains of both iptables backends.
func removeChainsNamed(ctx context.Context, named func(string) bool) error {
	return errors.Join(
		removeModernChains(named),
		removeLegacyChains(ctx, "iptables", "/proc/net/ip_tables_names", named),
		removeLegacyChains(ctx, "ip6tables", "/proc/net/ip6_tables_names", named),
	)
}

// removeModernChains covers iptables on nf_tables. It uses no program, since
// kube-proxy brings its own and the host may have none.
func removeModernChains(named func(string) bool) error {
	tables, err := listTables()
	errs := []error{err}
	for _, table := range tables {
		if err := removeChains(table, named); err != nil {
			errs = append(errs, fmt.Errorf("remove chains of the table %s: %w", table.Name, err))
		}
	}
	return errors.Join(errs...)
}

// removeLegacyChains covers the older backend, which only its programs can
// change. Without them its rules last until the next boot.
func removeLegacyChains(ctx context.Context, program, tableList string, named func(string) bool) error {
	if names, _ := os.ReadFile(tableList); len(names) == 0 {
		return nil
	}
	for _, name := range []string{program + "-legacy", program} {
		if _, ok := host.Program(name + "-save"); ok {
			return pruneIPTables(ctx, name, func(t iptablesTable) map[string]bool {
				doomed := map[string]bool{}
				for _, chain := range t.chains {
					doomed[chain] = named(chain)
				}
				return doomed
			})
		}
	}
	return nil
}
