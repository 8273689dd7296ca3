package config

import (
	"bytes"
	"net"
	"net/netip"
	"reflect"
	"strings"
)

// foldCluster moves the settings that both kubeadm and kubetend have a key for
// out of the ClusterConfiguration, so that each is stored only once.
func (d *draft) foldCluster() {
	if v, ok := d.root.nearest(path{"version"}); ok {
		if text, ok := v.scalar.(string); ok {
			v.scalar = withV(text)
		}
	}
	d.fold("kubernetesVersion", "version", func(text string, at position, _ path) *value {
		return &value{at: at, scalar: withV(text)}
	})
	d.fold("networking.dnsDomain", "network.dnsDomain", func(text string, at position, _ path) *value {
		return &value{at: at, scalar: text}
	})
	d.fold("networking.podSubnet", "network.podCIDRs", d.subnets)
	d.fold("networking.serviceSubnet", "network.serviceCIDRs", d.subnets)
	d.fold("controlPlaneEndpoint", "api.endpoint", d.endpointWithPort)
}

func (d *draft) fold(clusterKey, nodeKey string, convert func(text string, at position, p path) *value) {
	from, to := keys(clusterKind+"."+clusterKey), keys(nodeKey)
	source := d.root.take(from)
	if source == nil || d.reported(to) {
		return
	}
	if source.shape != broken {
		text, _ := source.scalar.(string)
		if text = strings.TrimSpace(text); text == "" {
			return // kubeadm treats an empty value as unset
		}
		source = convert(text, source.at, from)
	}
	own, given := d.root.nearest(to)
	switch {
	case !given:
		d.root.set(to, source)
	case source.shape != broken && !bytes.Equal(encode(own.plain()), encode(source.plain())):
		d.add(source.at, from, "differs from "+nodeKey+" at "+own.at.String(), "keep one of them")
	}
}

func (d *draft) subnets(text string, at position, p path) *value {
	list := &value{at: at, shape: listShape}
	for subnet := range strings.SplitSeq(text, ",") {
		list.items = append(list.items, decoder{report: &d.report}.scalar(subnet, at, p, reflect.TypeFor[netip.Prefix]()))
	}
	return list
}

// endpointWithPort adds the API server's port to an endpoint that has none, as kubeadm does.
func (d *draft) endpointWithPort(text string, at position, _ path) *value {
	if _, _, err := net.SplitHostPort(text); err != nil {
		var port any = Default().API.Port
		if v, ok := d.root.nearest(keys("api.port")); ok && v.shape == scalarShape {
			port = v.scalar
		}
		text = net.JoinHostPort(strings.Trim(text, "[]"), string(encode(port)))
	}
	return &value{at: at, scalar: text}
}

// withV adds the v that a version is often written without.
func withV(version string) string {
	if number := strings.TrimLeft(version, "vV"); number != "" && '0' <= number[0] && number[0] <= '9' {
		return "v" + number
	}
	return version
}
