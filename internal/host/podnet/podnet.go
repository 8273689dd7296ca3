// Package podnet sets up the default pod network, which is the stock bridge and
// host-local plugins with NAT outward, and takes it away again.
package podnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// Where container runtimes and add-on pod networks meet.
const (
	BinDir  = "/opt/cni/bin"
	ConfDir = "/etc/cni/net.d"
)

// Bridge is the link that pods are attached to.
const Bridge = "cni0"

const (
	networkName   = "kubetend"
	removeTimeout = time.Minute
)

// Network is the pod network as one node sees it.
type Network struct {
	// ClusterCIDRs hold the pods of all nodes, and NodeCIDRs those of this one.
	ClusterCIDRs, NodeCIDRs []netip.Prefix
	// Address is the node's. Pods get the MTU of its link.
	Address netip.Addr
}

// Ensure sets up the network, and changes nothing that is already right. If the
// runtime would prefer another CNI config, it does its work and then returns a
// problem with [CodeShadowed].
func Ensure(n Network) error {
	if len(n.NodeCIDRs) == 0 {
		return errors.New("the node has no pod CIDR")
	}
	network, err := host.ReadNetwork()
	if err != nil {
		return err
	}
	mtu, err := linkMTU(network, n.Address)
	if err != nil {
		return err
	}
	// The config comes last, since pods start as soon as it is there.
	if err := ensureNAT(n); err != nil {
		return fmt.Errorf("set up NAT for pods: %w", err)
	}
	if err := newConfList(n.NodeCIDRs, mtu, canMapPorts()).write(); err != nil {
		return err
	}
	return checkNotShadowed()
}

// Release leaves NAT to the bridge plugin, where the host has the program that it needs for that.
func Release() error {
	data, err := os.ReadFile(confFile)
	if err != nil {
		return err
	}
	var list confList
	if err := json.Unmarshal(data, &list); err != nil {
		return fmt.Errorf("read %s: %w", confFile, err)
	}
	if len(list.Plugins) == 0 {
		return nil
	}
	_, list.Plugins[0].IPMasq = host.Program("iptables")
	return list.write()
}

// Remove takes away what [InstallPlugins], [LinkPlugins], [Ensure], [Admit], [Route] and the plugins made.
// It carries on past a failure and reports them all.
func Remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	return errors.Join(removeProbeNamespace(), durable.Remove(confFile), removeBridge(), Route(netip.Addr{}, nil, nil), removeTables(natTable), removeAdmissions(ctx),
		removeAttachments(ctx, networkName), removeLinks(), removePlugins())
}
