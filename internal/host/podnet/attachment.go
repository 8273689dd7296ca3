package podnet

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/kubetend/kubetend/internal/host"
)

// Dirs is where the configs and the plugins of a pod network are.
type Dirs struct{ ConfDir, BinDir string }

// OrUsual fills in the usual places if d is zero.
func (d Dirs) OrUsual() Dirs { return cmp.Or(d, Dirs{ConfDir, BinDir}) }

func (d Dirs) plugins() *libcni.CNIConfig { return libcni.NewCNIConfig([]string{d.BinDir}, nil) }

// attachment is one pod's connection to the bridge, as the CNI cache has recorded it.
type attachment struct {
	config *libcni.NetworkConfigList
	pod    *libcni.RuntimeConf
	// veth names the host's end of the pod's link.
	veth           string
	mac, bridgeMAC string
	addresses      []netip.Addr
	// gateways are the bridge's addresses.
	gateways []netip.Prefix
}

// attachments lists those whose network namespace still exists.
func (d Dirs) attachments() (list []attachment, err error) {
	cached, err := d.plugins().GetCachedAttachments("")
	if err != nil {
		return nil, fmt.Errorf("read the CNI cache: %w", err)
	}
	for _, c := range cached {
		config, err := libcni.ConfListFromBytes(c.Config)
		if err != nil {
			continue
		}
		pod := &libcni.RuntimeConf{ContainerID: c.ContainerID, IfName: c.IfName, Args: c.CniArgs, CapabilityArgs: c.CapabilityArgs}
		// A pod that has gone meanwhile has no result.
		if result, _ := d.plugins().GetNetworkListCachedResult(config, pod); result != nil {
			if a, onBridge := newAttachment(config, pod, result); onBridge && host.Exists(pod.NetNS) {
				list = append(list, a)
			}
		}
	}
	return list, nil
}

func newAttachment(config *libcni.NetworkConfigList, pod *libcni.RuntimeConf, cached types.Result) (a attachment, onBridge bool) {
	// The bridge plugin lists the bridge, the host's end and the pod's end.
	result, err := current.NewResultFromResult(cached)
	if err != nil || len(result.Interfaces) < 3 || result.Interfaces[0].Name != Bridge {
		return a, false
	}
	pod.NetNS = result.Interfaces[2].Sandbox
	a = attachment{config: config, pod: pod, veth: result.Interfaces[1].Name, mac: result.Interfaces[2].Mac, bridgeMAC: result.Interfaces[0].Mac}
	for _, ip := range result.IPs {
		address, _ := netip.AddrFromSlice(ip.Address.IP)
		gateway, _ := netip.AddrFromSlice(ip.Gateway)
		bits, _ := ip.Address.Mask.Size()
		a.addresses, a.gateways = append(a.addresses, address.Unmap()), append(a.gateways, netip.PrefixFrom(gateway.Unmap(), bits))
	}
	return a, a.addresses != nil
}

// String names the pod.
func (a attachment) String() string {
	args := map[string]string{}
	for _, arg := range a.pod.Args {
		args[arg[0]] = arg[1]
	}
	if a.pod.ContainerID == probeName {
		return "kubetend's probe"
	}
	return "the pod " + args["K8S_POD_NAMESPACE"] + "/" + args["K8S_POD_NAME"]
}

// renew has the plugins connect the pod again, at the same addresses, which its neighbours know. Its processes keep running.
func (a attachment) renew(ctx context.Context, d Dirs) error {
	pod := *a.pod
	// CNI_ARGS takes one address. The second of a dual-stack pod goes in the config, which only the bridge plugin passes on.
	pod.Args = append(slices.DeleteFunc(slices.Clone(pod.Args), func(arg [2]string) bool { return arg[0] == "IP" || arg[0] == "MAC" }),
		[2]string{"IP", a.addresses[0].String()}, [2]string{"MAC", a.mac})
	config := *a.config
	first, err := libcni.InjectConf(config.Plugins[0], map[string]any{"args": map[string]any{"cni": map[string]any{"ips": a.addresses[1:]}}})
	if err != nil {
		return err
	}
	config.Plugins = append([]*libcni.PluginConfig{first}, config.Plugins[1:]...)
	// Plugin by plugin, because deleting the list would also delete the cache entry that a retry needs.
	for _, plugin := range slices.Backward(a.config.Plugins) {
		if err := a.call(ctx, d, "DEL", plugin); err != nil {
			return err
		}
	}
	_, err = d.plugins().AddNetworkList(ctx, &config, &pod)
	return err
}

// renewPortMaps has portmap write the pod's rules again.
func (a attachment) renewPortMaps(ctx context.Context, d Dirs) error {
	at := slices.IndexFunc(a.config.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Type == "portmap" })
	if err := a.call(ctx, d, "DEL", a.config.Plugins[at]); err != nil {
		return err
	}
	return a.call(ctx, d, "ADD", a.config.Plugins[at])
}

// hasHostPorts reports whether portmap has written rules for the pod.
func (a attachment) hasHostPorts() bool {
	ports, _ := a.pod.CapabilityArgs["portMappings"].([]any)
	return len(ports) > 0 && slices.ContainsFunc(a.config.Plugins, func(p *libcni.PluginConfig) bool { return p.Network.Type == "portmap" })
}

// call runs one plugin of the pod's config, and leaves the cache as it is.
func (a attachment) call(ctx context.Context, d Dirs, command string, plugin *libcni.PluginConfig) error {
	result, err := d.plugins().GetNetworkListCachedResult(a.config, a.pod)
	if err != nil {
		return err
	}
	plugin, err = libcni.InjectConf(plugin, map[string]any{
		"name": a.config.Name, "cniVersion": a.config.CNIVersion, "prevResult": result,
		"runtimeConfig": map[string]any{"portMappings": a.pod.CapabilityArgs["portMappings"]},
	})
	if err != nil {
		return err
	}
	args := &invoke.Args{Command: command, ContainerID: a.pod.ContainerID, NetNS: a.pod.NetNS, PluginArgs: a.pod.Args, IfName: a.pod.IfName, Path: d.BinDir}
	if err := invoke.ExecPluginWithoutResult(ctx, filepath.Join(d.BinDir, plugin.Network.Type), plugin.Bytes, args, nil); err != nil {
		return fmt.Errorf("%s %s for %s: %w", plugin.Network.Type, command, a, err)
	}
	return nil
}
