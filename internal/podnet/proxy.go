package podnet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kubetend/kubetend/internal/host"
)

// RemoveProxyRules removes the packet rules of kube-proxy and kubelet, and
// leaves all others as they are. It carries on past a failure and reports them all.
func RemoveProxyRules(ctx context.Context) error {
	return errors.Join(
		removeTables("kube-proxy"),
		removeKubeChains(),
		removeLegacyKubeChains(ctx, "iptables", "/proc/net/ip_tables_names"),
		removeLegacyKubeChains(ctx, "ip6tables", "/proc/net/ip6_tables_names"),
		removeLink("kube-ipvs0"),
	)
}

func isKubeChain(name string) bool { return strings.HasPrefix(name, "KUBE-") }

// removeKubeChains covers iptables on nf_tables. It uses no program, since
// kube-proxy brings its own and the host may have none.
func removeKubeChains() error {
	tables, err := listTables()
	errs := []error{err}
	for _, table := range tables {
		if err := removeChains(table, isKubeChain); err != nil {
			errs = append(errs, fmt.Errorf("remove the KUBE- chains of the table %s: %w", table.Name, err))
		}
	}
	return errors.Join(errs...)
}

// removeLegacyKubeChains covers the older backend, which only its programs can
// change. Without them its rules last until the next boot.
func removeLegacyKubeChains(ctx context.Context, program, tableList string) error {
	if names, _ := os.ReadFile(tableList); len(names) == 0 {
		return nil
	}
	for _, name := range []string{program + "-legacy", program} {
		if _, ok := host.Program(name + "-save"); ok {
			return pruneIPTables(ctx, name, func(t iptablesTable) map[string]bool {
				doomed := map[string]bool{}
				for _, chain := range t.chains {
					doomed[chain] = isKubeChain(chain)
				}
				return doomed
			})
		}
	}
	return nil
}
