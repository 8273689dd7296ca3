package config

import (
	"path/filepath"
	"regexp"
	"strings"
)

var flagName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

// keyForFlag returns the key that owns what a component's flag would set, or "".
// The flag would get round the rules on changing that key, and leave kubetend
// with a wrong picture of the node.
func keyForFlag(component, flag string) string {
	switch component + " " + flag {
	case "apiServer service-cluster-ip-range", "controllerManager service-cluster-ip-range":
		return "network.serviceCIDRs"
	case "controllerManager cluster-cidr":
		return "network.podCIDRs"
	case "kubelet cluster-domain":
		return "network.dnsDomain"
	case "apiServer advertise-address", "kubelet node-ip":
		return "network.address"
	case "apiServer secure-port":
		return "api.port"
	case "kubelet hostname-override", "etcd name":
		return "name"
	case "kubelet node-labels":
		return "labels"
	case "kubelet register-with-taints":
		return "taints"
	case "kubelet container-runtime-endpoint":
		return "runtime.endpoint"
	case "controllerManager cluster-name":
		return "clusterName in a " + clusterKind
	case "etcd data-dir":
		return "etcd.local.dataDir in a " + clusterKind
	}
	return ""
}

func (d *draft) checkComponents(n Node, cluster clusterConfiguration) {
	for _, c := range []struct {
		name       string
		args       map[string]string
		clusterKey string
		extraArgs  []extraArg
	}{
		{"apiServer", n.Components.APIServer.Args, "apiServer", cluster.APIServer.ExtraArgs},
		{"controllerManager", n.Components.ControllerManager.Args, "controllerManager", cluster.ControllerManager.ExtraArgs},
		{"scheduler", n.Components.Scheduler.Args, "scheduler", cluster.Scheduler.ExtraArgs},
		{"etcd", n.Components.Etcd.Args, "etcd.local", cluster.Etcd.Local.ExtraArgs},
		{"kubelet", n.Components.Kubelet.Args, "", nil},
	} {
		args := path{"components", c.name, "args"}
		for name, value := range c.args {
			if message, fix := flagFault(n, c.name, extraArg{name, value}); message != "" {
				v, _ := d.root.nearest(args.key(name))
				d.add(v.at, args.key(keyOnly(name)), message, fix)
			}
		}
		for i, arg := range c.extraArgs {
			p := keys(clusterKind + "." + c.clusterKey + ".extraArgs").index(i).key("name")
			if message, fix := flagFault(n, c.name, arg); message != "" {
				d.fault(p, message, fix)
			} else if value, both := c.args[arg.Name]; both && value != arg.Value {
				d.fault(p, "differs from "+args.key(arg.Name).String(), "keep one of them")
			}
		}
	}
}

// flagFault says what is wrong with a flag, if anything, without quoting its value.
func flagFault(n Node, component string, flag extraArg) (message, fix string) {
	bare := strings.ToLower(strings.ReplaceAll(strings.TrimLeft(keyOnly(flag.Name), "-"), "_", "-"))
	switch key := keyForFlag(component, bare); {
	case key != "":
		return "kubetend sets the flag " + bare + " itself", "use " + key
	case !flagName.MatchString(bare):
		return "not a flag's name", "write it in lower case, such as audit-log-path"
	case bare != flag.Name:
		return "not a flag's bare name", "write " + quote(bare) + ", without leading dashes, and give the value separately"
	case strings.ContainsRune(flag.Value, 0):
		return "the value holds a NUL character", "remove it"
	case bare == "encryption-provider-config" && n.Secrets.EncryptAtRest:
		return "secrets.encryptAtRest sets this flag as well", "keep one of them"
	}
	return "", ""
}

func (d *draft) checkDocuments(n Node, cluster clusterConfiguration) {
	root := path{clusterKind}
	if d.given(root.key("etcd", "external")) {
		d.fault(root.key("etcd", "external"), "kubetend runs and repairs etcd itself, so it cannot use an external one", "remove the key")
	}
	if dir := cluster.Etcd.Local.DataDir; dir != "" {
		if p := root.key("etcd", "local", "dataDir"); d.checkPath(p, dir) && filepath.Clean(dir) == "/" {
			d.fault(p, "etcd needs a folder of its own", "use one such as /var/lib/etcd")
		}
	}
	d.checkSANs(root.key("apiServer", "certSANs"), cluster.APIServer.CertSANs)
	d.checkSANs(root.key("etcd", "local", "serverCertSANs"), cluster.Etcd.Local.ServerCertSANs)
	d.checkSANs(root.key("etcd", "local", "peerCertSANs"), cluster.Etcd.Local.PeerCertSANs)
	d.checkVolumes(root.key("apiServer"), cluster.APIServer.staticPod)
	d.checkVolumes(root.key("controllerManager"), cluster.ControllerManager)
	d.checkVolumes(root.key("scheduler"), cluster.Scheduler)

	podCIDRs := make([]string, len(n.Network.PodCIDRs))
	for i, cidr := range n.Network.PodCIDRs {
		podCIDRs[i] = cidr.String()
	}
	d.dropOwned(root.key("certificatesDir"), "/etc/kubernetes/pki", "kubetend keeps the certificates in /etc/kubernetes/pki", "remove the key")
	d.dropOwned(path{kubeletKind, "staticPodPath"}, "/etc/kubernetes/manifests", "kubetend keeps static pods in /etc/kubernetes/manifests", "remove the key")
	const differs = "differs from what kubetend sets here"
	d.dropOwned(path{kubeletKind, "clusterDomain"}, n.Network.DNSDomain, differs, "use network.dnsDomain")
	d.dropOwned(path{kubeletKind, "containerRuntimeEndpoint"}, n.Runtime.Endpoint, differs, "use runtime.endpoint")
	d.dropOwned(path{kubeProxyKind, "clusterCIDR"}, strings.Join(podCIDRs, ","), differs, "use network.podCIDRs")
	d.dropOwned(path{kubeProxyKind, "hostnameOverride"}, "", "would give every node the same name", "use name")
}

// dropOwned removes a key whose value is kubetend's to set. A document may
// repeat that value or leave it empty, as those that kubeadm prints do.
func (d *draft) dropOwned(p path, want, message, fix string) {
	if v := d.root.take(p); v != nil {
		if text, _ := v.scalar.(string); text != "" && strings.TrimSuffix(text, "/") != want {
			d.add(v.at, p, message, fix)
		}
	}
}

func (d *draft) checkVolumes(p path, pod staticPod) {
	for i, volume := range pod.ExtraVolumes {
		p := p.key("extraVolumes").index(i)
		if !isDomain(volume.Name) {
			d.fault(p.key("name"), quote(volume.Name)+" is not a volume's name", nameFix)
		}
		d.checkPath(p.key("hostPath"), volume.HostPath)
		d.checkPath(p.key("mountPath"), volume.MountPath)
	}
}
