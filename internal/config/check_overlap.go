package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/layout"
)

// This file refuses ports and folders that something else on the node uses.

// listener is a component's port.
type listener struct {
	port  int
	owner string
	// at is the key that sets the port, or nil for a default port.
	at path
}

// listenersOf lists the ports of the components, as the flags and kubeadm's documents have moved them.
func listenersOf(n Config) (list []listener) {
	var cluster clusterConfiguration
	var kubelet, proxy map[string]json.RawMessage
	// A document that is absent or has faults leaves the defaults.
	_, _, _ = json.Unmarshal(n.Documents.Cluster, &cluster), json.Unmarshal(n.Documents.Kubelet, &kubelet), json.Unmarshal(n.Documents.KubeProxy, &proxy)
	// If several keys set a component's port, the last one passed to add wins.
	type place struct {
		at   path
		text string
	}
	add := func(owner string, usual int, places ...place) {
		l := listener{port: usual, owner: owner}
		for _, p := range places {
			first, _, _ := strings.Cut(p.text, ",")
			if port, err := strconv.Atoi(first[strings.LastIndex(first, ":")+1:]); err == nil {
				l.port, l.at = port, p.at
			}
		}
		list = append(list, l)
	}
	field := func(kind, name string) place {
		document := map[string]map[string]json.RawMessage{kubeletKind: kubelet, kubeProxyKind: proxy}[kind]
		return place{path{kind, name}, strings.Trim(string(document[name]), `"`)}
	}
	extra := func(at string, args []extraArg, name string) (p place) {
		if i := slices.IndexFunc(args, func(a extraArg) bool { return a.Name == name }); i >= 0 {
			p = place{keys(clusterKind + "." + at + ".extraArgs").index(i), args[i].Value}
		}
		return p
	}
	flag := func(component string, c Component, name string, usual int, document place) {
		add(component+"'s "+name, usual, document, place{path{"components", component, "args", name}, c.Args[name]})
	}
	c := n.Components
	add("kube-proxy's metrics", 10249, field(kubeProxyKind, "metricsBindAddress"))
	add("kube-proxy's health check", 10256, field(kubeProxyKind, "healthzBindAddress"))
	for i, name := range []string{"listen-client-urls", "listen-peer-urls", "listen-metrics-urls"} {
		flag("etcd", c.Etcd, name, 2379+i, extra("etcd.local", cluster.Etcd.Local.ExtraArgs, name))
	}
	flag("kubelet", c.Kubelet, "healthz-port", 10248, field(kubeletKind, "healthzPort"))
	flag("kubelet", c.Kubelet, "port", 10250, field(kubeletKind, "port"))
	flag("kubelet", c.Kubelet, "read-only-port", 0, field(kubeletKind, "readOnlyPort"))
	flag("controllerManager", c.ControllerManager, "secure-port", 10257, extra("controllerManager", cluster.ControllerManager.ExtraArgs, "secure-port"))
	flag("scheduler", c.Scheduler, "secure-port", 10259, extra("scheduler", cluster.Scheduler.ExtraArgs, "secure-port"))
	list = append(list, listener{n.API.Port, "the API server", keys("api.port")})
	if n.Distribution != K3s {
		return append(list, listener{port: 6444, owner: "the API proxy"})
	}
	return append(list, listener{port: 6445, owner: "the API proxy"}, listener{port: 10258, owner: "the cloud controller manager"},
		listener{port: 2382, owner: "etcd's HTTP endpoint"}, listener{port: 10010, owner: "containerd's streams"},
		listener{n.API.Port + 1, "k3s's inner API server, one above api.port", keys("api.port")})
}

func (d *draft) checkPorts(c Config) {
	list := listenersOf(c)
	for i, l := range list {
		if other := slices.IndexFunc(list[:i], func(o listener) bool { return o.port == l.port }); other >= 0 && l.port != 0 {
			at := l.at
			if at == nil || !d.given(at) {
				at = list[other].at
			}
			d.fault(at, fmt.Sprintf("port %d is needed by both %s and %s", l.port, list[other].owner, l.owner), "choose another")
		}
	}
}

// Perishes says why data would not last in a folder, or returns "". It follows no links.
func Perishes(dir string) string {
	for why, parents := range map[string][]string{
		"which a reset empties": {
			layout.StateDir, layout.LogDir, "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/cni", "/var/log/pods", "/var/log/containers", "/etc/kubernetes",
			"/var/lib/rancher/k3s/agent", "/var/lib/rancher/k3s/data", "/var/lib/rancher/k3s/server",
		},
		"which does not outlast a boot":         {"/run", "/var/run", "/var/lock", "/dev", "/proc", "/sys"},
		"which the host cleans by itself":       {"/tmp", "/var/tmp"},
		"which 'kubetend aside delete' empties": {layout.AsideDir},
	} {
		if at := slices.IndexFunc(parents, func(parent string) bool { return liesIn(dir, parent) }); at >= 0 {
			return "lies in " + parents[at] + ", " + why
		}
	}
	return ""
}

func liesIn(dir, parent string) bool {
	return strings.HasPrefix(filepath.Clean(dir)+"/", filepath.Clean(parent)+"/")
}

// DataFolder is a folder that has to outlast boots.
type DataFolder struct {
	Key, Path string
	at        path
}

// DataFolders lists etcd's folder first, then the folders of the backups and of the add-ons' volumes.
func (c Config) DataFolders() []DataFolder {
	var cluster clusterConfiguration
	_ = json.Unmarshal(c.Documents.Cluster, &cluster) // An absent one leaves the defaults.
	return dataFolders(c.Node, cluster)
}

func dataFolders(n Node, cluster clusterConfiguration) (list []DataFolder) {
	add := func(at path, dir string) {
		if isAbsolute(dir) {
			list = append(list, DataFolder{at.String(), dir, at})
		}
	}
	add(keys(clusterKind+".etcd.local.dataDir"), cmp.Or(cluster.Etcd.Local.DataDir, "/var/lib/etcd"))
	add(keys("backup.dir"), n.Backup.Dir)
	for i, a := range n.Addons {
		add(path{"addons"}.index(i).key("options", "disk"), a.Options.Disk)
	}
	return list
}

func (d *draft) checkFolders(n Node, cluster clusterConfiguration) {
	folders := dataFolders(n, cluster)
	for i, f := range folders {
		why := Perishes(f.Path)
		if etcd := folders[0]; i > 0 && etcd.at[0] == clusterKind && liesIn(f.Path, etcd.Path) {
			why = "lies in etcd's folder " + etcd.Path + ", which a restore or a reset replaces"
		}
		if why != "" {
			d.fault(f.at, why, "choose another folder")
		}
	}
}
