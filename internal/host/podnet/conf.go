package podnet

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

// CodeShadowed marks another CNI config that the runtime uses instead of kubetend's.
const CodeShadowed problem.Code = "cni-config-shadowed"

const (
	confName = "10-kubetend.conflist"
	confFile = ConfDir + "/" + confName
	// cniVersion is the newest that the 0.9 plugins of older distributions speak.
	cniVersion = "0.4.0"
)

type confList struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

type plugin struct {
	Type             string          `json:"type"`
	Bridge           string          `json:"bridge,omitempty"`
	IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	ForceAddress     bool            `json:"forceAddress,omitempty"`
	IPMasq           bool            `json:"ipMasq,omitempty"`
	HairpinMode      bool            `json:"hairpinMode,omitempty"`
	MTU              int             `json:"mtu,omitempty"`
	IPAM             ipam            `json:"ipam,omitzero"`
	Capabilities     map[string]bool `json:"capabilities,omitempty"`
}

type ipam struct {
	Type string `json:"type"`
	// A pod gets one address from each inner list.
	Ranges [][]ipRange `json:"ranges"`
}

type ipRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

func newConfList(cidrs []netip.Prefix, mtu int, mapPorts bool) confList {
	bridge := plugin{
		Type:             "bridge",
		Bridge:           Bridge,
		IsDefaultGateway: true,
		ForceAddress:     true, // an earlier cluster may have left its address on the bridge
		HairpinMode:      true, // lets a pod reach itself through a Service
		MTU:              mtu,
		IPAM:             ipam{Type: "host-local"},
	}
	for _, cidr := range cidrs {
		bridge.IPAM.Ranges = append(bridge.IPAM.Ranges, []ipRange{{cidr.Masked()}})
	}
	list := confList{CNIVersion: cniVersion, Name: networkName, Plugins: []plugin{bridge}}
	if mapPorts {
		list.Plugins = append(list.Plugins, plugin{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}})
	}
	return list
}

func (l confList) encode() []byte {
	data, _ := json.MarshalIndent(l, "", "  ") // Plain data always encodes.
	return append(data, '\n')
}

func (l confList) write() error    { return durable.WriteFile(confFile, l.encode(), 0o644) }
func (l confList) installed() bool { return durable.Holds(confFile, l.encode(), 0o644) }

func canMapPorts() bool {
	_, iptables := host.Program("iptables")
	_, nft := host.Program("nft")
	return (iptables || nft) && isPlugin(filepath.Join(BinDir, "portmap"))
}

func isConfig(entry os.DirEntry) bool {
	return !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name()))
}

// SetAsideAddons moves the configs of the catalogue's pod networks into dir. They
// would outlast their cluster, and keep the pods of the next one from starting.
// From is the distribution's folder of configs, or "" for the usual one.
func SetAsideAddons(from, dir string) (err error) {
	for _, name := range []string{"00-multus.conf", "00-multus.conflist", "multus.d", "10-flannel.conflist"} {
		path := filepath.Join(cmp.Or(from, ConfDir), name)
		err = errors.Join(err, host.MoveAside(path, filepath.Join(dir, path)))
	}
	return err
}

// Exists reports whether the host has the config of any pod network.
func Exists() bool {
	entries, _ := os.ReadDir(ConfDir) // A folder that is not there has none.
	return slices.ContainsFunc(entries, isConfig)
}

// checkNotShadowed applies the runtimes' rule: the first config by name wins.
func checkNotShadowed() error {
	entries, err := os.ReadDir(ConfDir)
	if err != nil {
		return err
	}
	var earlier []string
	for _, entry := range entries {
		name := entry.Name()
		// Multus hands each pod on to the next config.
		if name < confName && !strings.HasPrefix(name, "00-multus.") && isConfig(entry) {
			earlier = append(earlier, filepath.Join(ConfDir, name))
		}
	}
	if len(earlier) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeShadowed, Severity: problem.Error,
		Message:  "the runtime gives pods the network of " + earlier[0] + " instead of kubetend's",
		Evidence: "These sort before " + confName + ":\n" + strings.Join(earlier, "\n"),
		Remedy:   "Move those files out of " + ConfDir + ", or set network.cni to none to use that network.",
	}
}
