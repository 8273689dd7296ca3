package k3s

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
)

// options are all settings of a k3s, keyed by the long names of its flags.
type options map[string][]string

// hidden replaces the value of a secret in the Node's annotation.
const hidden = "********"

// readOptions merges the environment, the files and the command line, in k3s's order.
func readOptions(env, args []string) options {
	o := options{}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if key := map[string]string{
			"K3S_TOKEN": "token", "K3S_TOKEN_FILE": "token-file", "K3S_AGENT_TOKEN": "agent-token", "K3S_DATASTORE_ENDPOINT": "datastore-endpoint",
			"K3S_RESOLV_CONF": "resolv-conf", "K3S_SELINUX": "selinux", "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode", "K3S_CONFIG_FILE": "config",
		}[name]; key != "" && value != "" {
			o[key] = []string{value}
		}
	}
	for _, values := range readConfigs(mainConfig) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			name, adds := strings.CutSuffix(key, "+")
			if !adds {
				delete(o, name)
			}
			items, isList := values[key].([]any)
			if !isList {
				items = []any{values[key]}
			}
			for _, item := range items {
				// Format a large number without an exponent.
				if number, is := item.(float64); is {
					item = strconv.FormatFloat(number, 'f', -1, 64)
				}
				o[name] = append(o[name], fmt.Sprint(item))
			}
		}
	}
	o.applyFlags(args)
	return o
}

// applyFlags overrides the options with the flags of a command line.
func (o options) applyFlags(args []string) {
	for name, values := range distro.Flags(args) {
		name = cmp.Or(map[string]string{"t": "token", "s": "server", "i": "node-ip", "c": "config", "d": "data-dir", "o": "write-kubeconfig", "l": "log"}[name], name)
		if !slices.Contains(values, hidden) || o[name] == nil {
			o[name] = values
		}
	}
}

// withoutHidden leaves out the flags whose values are not known.
func withoutHidden(args []string) []string {
	for at := slices.Index(args, hidden); at > 0; at = slices.Index(args, hidden) {
		args = slices.Delete(args, at-1, at+1)
	}
	return args
}

// take removes an option, and returns its last value.
func (o options) take(name string) string {
	values := o[name]
	if delete(o, name); len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// Examine implements [distro.Adopter].
func (d Driver) Examine(ctx context.Context, client kube.Connections) (f distro.Finding, err error) {
	f.Config = config.K3s.Default()
	f.Config.Role, f.Replicated = config.ControlPlane, host.Exists(etcdDir+"/member")
	verb, unit := "server", "k3s.service"
	if !f.Replicated && !host.Exists(serverToken) {
		f.Config.Role, verb, unit = config.Worker, "agent", "k3s-agent.service"
	}
	var runs bool
	if f.Service, runs, err = service.FindStock(ctx, program, verb, unit); err != nil || !runs {
		return f, cmp.Or[error](err, distro.Unadoptable("no 'k3s "+verb+"' is running", "start it"))
	}
	o := readOptions(f.Service.Env, f.Service.Args)
	node, err := findNode(ctx, client, &f)
	if err != nil {
		return f, distro.Unadoptable("its Node cannot be read: "+err.Error(), "bring the cluster up first")
	}
	// k3s erases its command line, but lists it in this annotation, with the settings from its files.
	var args []string
	if json.Unmarshal([]byte(node.Annotations["k3s.io/node-args"]), &args) == nil {
		if o.applyFlags(args); len(f.Service.Args) == 1 {
			f.Service.Args = withoutHidden(args)
		}
	}
	// The process runs from an unpacked copy, so look for the k3s program itself.
	path, words := distro.AskProgram(ctx, program, "--version")
	kubernetes, _, _ := strings.Cut(node.Status.NodeInfo.KubeletVersion, "+")
	at := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, kubernetes+"+k3s") })
	if f.Addresses = distro.NodeAddresses(node); at < 0 || f.Addresses == nil {
		return f, distro.Unadoptable("its Node has no address, or another version than the host's k3s", "restart k3s")
	}
	f.Config.Version, f.Service.Path, f.Programs = words[at], path, map[string]string{program: path}
	return f, o.derive(&f)
}

// findNode fills in the name and the way to the API.
func findNode(ctx context.Context, client kube.Connections, f *distro.Finding) (*corev1.Node, error) {
	certs, err := cert.CertsFromFile(kubeletClient.cert())
	if err != nil {
		return nil, err
	}
	f.Config.Name = strings.TrimPrefix(certs[0].Subject.CommonName, "system:node:")
	f.Access = kube.Access{Pair: kubeletClient.cert(), Key: kubeletClient.key(), CA: agentServerCA.cert(), ClientCA: agentClientCA.cert()}
	kubeconfig := agentDir + "/kubelet.kubeconfig"
	if f.Config.Role.Votes() {
		f.Access, kubeconfig = kube.Access{Kubeconfig: adminConfig, CA: serverCA.cert(), ClientCA: clientCA.cert()}, adminConfig
	}
	var file struct {
		Clusters []struct{ Cluster struct{ Server string } }
	}
	if err := yaml.Unmarshal([]byte(read(kubeconfig)), &file); err != nil || len(file.Clusters) == 0 {
		return nil, errors.New(kubeconfig + " names no server")
	}
	f.Access.Server = file.Clusters[0].Cluster.Server
	api, err := client.Get(f.Access)
	if err != nil {
		return nil, err
	}
	return api.CoreV1().Nodes().Get(ctx, f.Config.Name, metav1.GetOptions{})
}

// derive moves each option into kubetend's config key for it, or into k3s.override if there is no such key.
func (o options) derive(f *distro.Finding) (err error) {
	cfg := &f.Config
	for name, values := range o {
		// A server has its token on disk.
		if slices.Contains(values, hidden) && (name != "token" || !cfg.Role.Votes()) {
			return distro.Unadoptable("k3s hides the value of its flag "+name, "move that to "+mainConfig+", and restart k3s")
		}
	}
	cfg.Network.Address, cfg.Runtime.Endpoint = f.Addresses[0].String(), o.take("container-runtime-endpoint")
	if strings.HasPrefix(cfg.Runtime.Endpoint, "/") {
		cfg.Runtime.Endpoint = "unix://" + cfg.Runtime.Endpoint
	}
	if token := cmp.Or(read(o.take("token-file")), o.take("token")); !cfg.Role.Votes() {
		if f.Keys = (distro.Keys{tokenFile: []byte(token)}); token == "" {
			return distro.Unadoptable("its token is neither in its files nor in its environment", "put it in "+mainConfig)
		}
	}
	if err := o.deriveCluster(cfg); err != nil {
		return distro.Unadoptable("its settings cannot be read: "+err.Error(), "correct them")
	}
	// The driver sets these by itself.
	for _, name := range []string{"token", "server", "cluster-init", "node-name", "node-ip", "with-node-id"} {
		delete(o, name)
	}
	if slices.Equal(o["datastore-endpoint"], []string{endpoint}) {
		delete(o, "datastore-endpoint")
	}
	if len(o) == 0 {
		return nil
	}
	override := map[string]json.RawMessage{}
	for name, values := range o {
		if _, owned := config.KeyForK3s(name); owned || name == "config" {
			return distro.Unadoptable("it has the setting "+name, "kubetend cannot run k3s with that setting")
		}
		switch {
		// A plain key would replace the driver's own items.
		case name == "tls-san", name == "node-label", strings.HasSuffix(name, "-arg"):
			override[name+"+"], err = json.Marshal(values)
		case len(values) == 1:
			override[name], err = json.Marshal(values[0])
		default:
			override[name], err = json.Marshal(values)
		}
		if err != nil {
			return err
		}
	}
	text, err := yaml.Marshal(override)
	cfg.K3s.Override = config.Secret(text)
	return err
}

func (o options) deriveCluster(cfg *config.Config) (err error) {
	var errs [3]error
	if list := o["cluster-cidr"]; o.take("cluster-cidr") != "" {
		cfg.Network.PodCIDRs, errs[0] = distro.Prefixes(strings.Join(list, ","))
	}
	if list := o["service-cidr"]; o.take("service-cidr") != "" {
		cfg.Network.ServiceCIDRs, errs[1] = distro.Prefixes(strings.Join(list, ","))
	}
	if port := o.take("https-listen-port"); port != "" {
		cfg.API.Port, errs[2] = strconv.Atoi(port)
	}
	cfg.Network.DNSDomain = cmp.Or(o.take("cluster-domain"), cfg.Network.DNSDomain)
	cfg.Secrets.EncryptAtRest = o.take("secrets-encryption") == "true"
	if slices.Contains(o["flannel-backend"], "none") {
		cfg.Network.CNI = config.CNINone
	}
	return errors.Join(errs[:]...)
}
