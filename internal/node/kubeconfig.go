package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/kubetend/kubetend/internal/pki"
)

// Kubeconfig returns the administrator's kubeconfig with a server that other
// machines can reach: the given one, else the config's endpoint, else this node.
func (n *Node) Kubeconfig(server string) ([]byte, error) {
	node := n.store.Get().Node
	if !node.HasCluster() {
		return nil, errors.New("this host has no cluster yet; 'kubetend up' makes one")
	}
	if !node.Config.Role.Votes() {
		return nil, errors.New("a worker holds no administrator's credentials; run this on a control plane")
	}
	access := n.driver.Access(n.current().site)
	// This refuses a file that is left from another cluster.
	if _, err := n.kube.Get(access); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(access.Kubeconfig)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := pki.ParseKubeconfig(data)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", access.Kubeconfig, err)
	}
	if server != "" || node.Config.API.Endpoint == "" {
		kubeconfig.Cluster.Server = cmp.Or(server, access.Server)
	}
	return kubeconfig.Marshal()
}
