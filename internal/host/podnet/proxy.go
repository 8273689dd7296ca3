package podnet

import (
	"context"
	"errors"
	"strings"
)

// RemoveProxyRules removes the packet rules of kube-proxy and kubelet, and
// leaves all others as they are. It carries on past a failure and reports them all.
func RemoveProxyRules(ctx context.Context) error {
	return errors.Join(removeTables("kube-proxy"), removeChainsNamed(ctx, isKubeChain), removeLink("kube-ipvs0"))
}

func isKubeChain(name string) bool { return strings.HasPrefix(name, "KUBE-") }
