package podnet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kubetend/kubetend/internal/host"
)

// removeChainsNamed removes chains of both iptables backends.
func removeChainsNamed(ctx context.Context, named func(string) bool) error {
	err := removeModernChains(named)
	for _, f := range families() {
		err = errors.Join(err, f.removeLegacyChains(ctx, named))
	}
	return err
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
func (f family) removeLegacyChains(ctx context.Context, named func(string) bool) error {
	if names, _ := os.ReadFile(f.legacyTables); len(names) == 0 {
		return nil
	}
	for _, name := range []string{f.legacy, strings.TrimSuffix(f.legacy, "-legacy")} {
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
