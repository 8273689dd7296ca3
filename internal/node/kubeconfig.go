package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/pki"
)

// Kubeconfig returns the administrator's kubeconfig with a server that other
// machines can reach: the given one, else the config's endpoint, else this node.
func (n *Node) Kubeconfig(server string) ([]byte, error) {
	node := n.store.Get().Node
	if !node.HasCluster() {
		return nil, errors.New("this host has no cluster yet; 'kubetend up' makes one")
	}
	access := n.driver.Access(distro.Site{Config: node.Config, Addresses: node.Addresses})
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
