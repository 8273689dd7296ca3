package kubeadm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletapi "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
)

// examination works out the config of a node that stock kubeadm has made.
type examination struct {
	distro.Finding
	live tree
	api  *kube.Connection
	node *corev1.Node
}

// Examine implements [distro.Adopter].
func (Driver) Examine(ctx context.Context, client kube.Connections) (distro.Finding, error) {
	e := &examination{live: readLive()}
	e.Config = config.Default()
	e.Config.Network.CNI = config.CNINone
	if err := e.identify(); err != nil {
		return e.Finding, err
	}
	var err error
	if e.api, err = client.Get(e.Access); err == nil {
		e.node, err = e.api.CoreV1().Nodes().Get(ctx, e.Config.Name, metav1.GetOptions{})
	}
	if err != nil {
		return e.Finding, distro.Unadoptable("its Node cannot be read: "+err.Error(), "bring the cluster up first")
	}
	e.Config.Version = e.node.Status.NodeInfo.KubeletVersion

	parts := []func(context.Context) error{e.readAddresses, e.readKubelet, e.findPrograms}
	if e.Config.Role.Votes() {
		parts = append(parts, e.readCluster, e.readKubeProxy, e.readManifests)
	}
	for _, read := range parts {
		if err := read(ctx); err != nil {
			return e.Finding, err
		}
	}
	return e.Finding, nil
}

func (e *examination) self() distro.Node {
	node := distro.Node{Config: e.Config, Addresses: e.Addresses, RuntimeEndpoint: e.Config.Runtime.Endpoint}
	node.Programs.Kubeadm = e.Programs["kubeadm"]
	return node
}

// identify finds the node's name and role, and its way to the API.
func (e *examination) identify() error {
	votes := host.Exists(manifestOf(apiServer))
	unsound := slices.DeleteFunc(append(e.live.damagedRoots(votes), e.live.untrusted(votes)...), func(path string) bool { return path == encryptionFile })
	pair, errPair := e.live.kubeletPair().Verify(e.live[clusterCA.cert()])
	kubeconfig, errKubeconfig := pki.ParseKubeconfig(e.live[kubeletConf])
	switch {
	case votes && !host.Exists(manifestOf(etcd)):
		return distro.Unadoptable("its etcd is an external one", "kubetend runs only control planes that have their own member of etcd")
	case len(unsound) > 0 || errors.Join(errPair, errKubeconfig) != nil:
		return distro.Unadoptable("these are missing, expired or not made by its CAs: "+strings.Join(unsound, ", "),
			"run 'kubeadm certs renew all' if they have expired; kubetend needs the keys of the CAs on a control plane")
	}
	e.Config.Name, e.Config.Role = strings.TrimPrefix(pair.Leaf.Subject.CommonName, "system:node:"), config.Worker
	if !votes {
		e.Access = kube.Access{Kubeconfig: kubeletConf, Pair: kubeletClientCert, CA: clusterCA.cert(), Server: kubeconfig.Cluster.Server}
		return nil
	}

	m, err := liveManifest(apiServer)
	if err != nil {
		return err
	}
	address, err := netip.ParseAddr(m.flag("advertise-address"))
	if err != nil {
		return distro.Unadoptable(manifestOf(apiServer)+" has no advertise-address", "give it one")
	}
	e.Config.Role, e.Replicated = config.ControlPlane, true
	e.Config.API.Port, e.Addresses = portOr(m.flag("secure-port"), e.Config.API.Port), []netip.Addr{address}
	e.Access = Driver{}.Access(e.self())
	return nil
}

func liveManifest(name string) (*manifest, error) {
	m, err := parseManifest(readTree(manifestOf(name))[manifestOf(name)])
	if err != nil {
		return nil, distro.Unadoptable(manifestOf(name)+" is missing or damaged: "+err.Error(), "write it again with 'kubeadm init phase'")
	}
	return m, nil
}

func (e *examination) readAddresses(context.Context) error {
	for _, address := range distro.NodeAddresses(e.node) {
		switch same := slices.IndexFunc(e.Addresses, func(a netip.Addr) bool { return a.Is4() == address.Is4() }); {
		case same < 0:
			e.Addresses = append(e.Addresses, address)
		case e.Addresses[same] != address:
			e.Notes = append(e.Notes, fmt.Sprintf("The Node's address becomes the API server's, %s, in the place of %s.", e.Addresses[same], address))
		}
	}
	if e.Addresses == nil {
		return distro.Unadoptable("its Node has no address", "start kubelet")
	}
	e.Config.Network.Address = e.Addresses[0].String()
	return nil
}

// kubeadmsKubelet has what kubeadm gives every kubelet.
const kubeadmsKubelet = `{
	"authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
	"authorization": {"mode": "Webhook"}, "healthzBindAddress": "127.0.0.1", "healthzPort": 10248, "rotateCertificates": true,
	"staticPodPath": "/etc/kubernetes/manifests", "resolvConf": "/run/systemd/resolve/resolv.conf"
}`

// hostsKubelet has the settings that kubetend takes from the host or from keys of its own.
type hostsKubelet struct {
	CgroupDriver string `json:"cgroupDriver"`
	Endpoint     string `json:"containerRuntimeEndpoint"`
	Domain       string `json:"clusterDomain"`
}

func (e *examination) readKubelet(ctx context.Context) error {
	var own hostsKubelet
	doc, err := yaml.YAMLToJSON(readTree(kubeletConfig)[kubeletConfig])
	if err = errors.Join(err, json.Unmarshal(doc, &own)); err != nil {
		return distro.Unadoptable(kubeletConfig+" cannot be read: "+err.Error(), "correct it")
	}
	e.Config.Documents.Kubelet = config.Beyond(beyond(beyond(doc, kubeletapi.KubeletConfiguration{}), own), json.RawMessage(kubeadmsKubelet))
	e.Config.Runtime.Endpoint = cmp.Or(own.Endpoint, "unix:///run/containerd/containerd.sock")

	var runs bool
	if e.Service, runs, err = service.FindStock(ctx, kubelet, "", "kubelet.service"); err != nil {
		return err
	}
	words := e.Service.Args
	if !runs {
		words = storedKubeletFlags()
	}
	return e.takeKubeletFlags(distro.Flags(words))
}

// beyond is [config.Beyond] for a base that is known to have a JSON form.
func beyond[T any](doc json.RawMessage, base T) json.RawMessage {
	data, _ := json.Marshal(base)
	return config.Beyond(doc, data)
}

// storedKubeletFlags returns the flags that kubeadm's unit would pass.
func storedKubeletFlags() (words []string) {
	for _, path := range kubeletEnvFiles() {
		data := readTree(path)[path]
		words = slices.Concat(words, flagsIn(data, "KUBELET_KUBEADM_ARGS"), flagsIn(data, extraFlags))
	}
	return words
}

// extraFlags is the variable in which kubeadm's unit takes the operator's flags.
const extraFlags = "KUBELET_EXTRA_ARGS"

// flagsIn returns the words that an environment file last assigns to a variable.
func flagsIn(file []byte, variable string) (words []string) {
	for line := range strings.Lines(string(file)) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), variable+"="); found {
			words = strings.Fields(strings.Trim(value, `"'`))
		}
	}
	return words
}

func (e *examination) takeKubeletFlags(flags map[string][]string) error {
	usual := map[string]string{"config": kubeletConfig, "kubeconfig": kubeletConf, "root-dir": kubeletDir, "cert-dir": kubeletPKI}
	args, labels := map[string]string{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		values := flags[name]
		switch last := values[len(values)-1]; name {
		case "config", "kubeconfig", "root-dir", "cert-dir":
			if strings.TrimSuffix(last, "/") != usual[name] {
				return distro.Unadoptable(fmt.Sprintf("kubelet has --%s=%s", name, last), "kubetend supports only "+usual[name])
			}
		// These flags have config keys, are no longer needed, or are refused by later releases.
		case "hostname-override", "node-ip", "cluster-domain", "bootstrap-kubeconfig", "register-with-taints", "pod-infra-container-image":
		case "container-runtime-endpoint":
			e.Config.Runtime.Endpoint = last
		case "node-labels":
			for label := range strings.SplitSeq(strings.Join(values, ","), ",") {
				if key, value, _ := strings.Cut(label, "="); key != "" {
					labels[key] = value
				}
			}
		case "feature-gates", "allowed-unsafe-sysctls", "tls-cipher-suites", "cluster-dns", "enforce-node-allocatable":
			args[name] = strings.Join(values, ",")
		default:
			args[name] = last
		}
	}
	e.Config.Components.Kubelet.Args, e.Config.Labels = args, labels
	return nil
}

func (e *examination) findPrograms(ctx context.Context) error {
	version := e.Config.Version
	e.Programs = map[string]string{
		kubelet:   distro.HostProgram(ctx, cmp.Or(e.Service.Path, kubelet), version, "--version"),
		"kubeadm": distro.HostProgram(ctx, "kubeadm", version, "version", "--output=short"),
		"kubectl": distro.HostProgram(ctx, "kubectl", version, "version", "--client"),
	}
	maps.DeleteFunc(e.Programs, func(_, path string) bool { return path == "" })
	if e.Programs[kubelet] == "" || e.Programs["kubeadm"] == "" && e.Config.Role.Votes() {
		return distro.Unadoptable("its Node has "+version+", but the host's kubelet or kubeadm does not", "finish the upgrade, or install that version of both")
	}
	return nil
}
