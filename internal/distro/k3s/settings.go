package k3s

import (
	"fmt"
	"iter"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// endpoint is kine's default except for _synchronous. With the default, NORMAL, a power cut loses
// writes that the API has acknowledged.
const endpoint = "sqlite://" + database + "?_journal_mode=WAL&_busy_timeout=30000&_synchronous=FULL&_txlock=immediate&cache=shared"

// settings is the driver's drop-in. A key that ends in + adds to an earlier
// file's list, where a plain one would replace it.
type settings struct {
	NodeName         string   `json:"node-name"`
	NodeIP           string   `json:"node-ip"`
	TokenFile        string   `json:"token-file"`
	Server           string   `json:"server,omitempty"`
	FlannelInterface string   `json:"flannel-iface,omitempty"`
	Runtime          string   `json:"container-runtime-endpoint,omitempty"`
	Registries       string   `json:"private-registry,omitempty"`
	ResolvConf       string   `json:"resolv-conf,omitempty"`
	Labels           []string `json:"node-label+,omitempty"`
	Kubelet          []string `json:"kubelet-arg+,omitempty"`
	serverSettings
}

// serverSettings are those that an agent does not take.
type serverSettings struct {
	Port              int      `json:"https-listen-port,omitempty"`
	PodCIDRs          string   `json:"cluster-cidr,omitempty"`
	ServiceCIDRs      string   `json:"service-cidr,omitempty"`
	Domain            string   `json:"cluster-domain,omitempty"`
	Datastore         string   `json:"datastore-endpoint,omitempty"`
	ClusterInit       bool     `json:"cluster-init,omitempty"`
	Encrypt           bool     `json:"secrets-encryption,omitempty"`
	FlannelBackend    string   `json:"flannel-backend,omitempty"`
	NoNetworkPolicy   bool     `json:"disable-network-policy,omitempty"`
	SANs              []string `json:"tls-san+,omitempty"`
	APIServer         []string `json:"kube-apiserver-arg+,omitempty"`
	ControllerManager []string `json:"kube-controller-manager-arg+,omitempty"`
	Scheduler         []string `json:"kube-scheduler-arg+,omitempty"`
	Etcd              []string `json:"etcd-arg+,omitempty"`
}

func settingsOf(node distro.Node) settings {
	cfg := node.Config
	s := settings{
		NodeName: cfg.Name, NodeIP: commas(node.Addresses), TokenFile: tokenFile,
		Labels: []string{cluster.InstanceLabel + "=" + node.Cluster.Instance}, Kubelet: flags(cfg.Components.Kubelet),
	}
	if cfg.Role.Votes() {
		s.serverSettings = serverSettingsOf(node)
	} else {
		s.Server = "https://" + proxy.Endpoint(cfg)
	}
	if cfg.Network.CNI != config.CNINone {
		// Without it, Flannel needs a default route.
		s.FlannelInterface = linkOf(node, "")
	}
	// Otherwise k3s would fall back to a public name server.
	if node.Facts.ResolvConf == host.NoResolver {
		s.ResolvConf = host.NoResolver
	}
	if !cfg.Runtime.IsEmbedded() {
		s.Runtime = node.RuntimeEndpoint
		s.Kubelet = slices.Insert(s.Kubelet, 0, "cgroup-driver="+node.Facts.CgroupDriver)
	} else if len(cfg.Registries) > 0 {
		s.Registries = registriesFile
	}
	return s
}

func serverSettingsOf(node distro.Node) serverSettings {
	cfg := node.Config
	s := serverSettings{
		Port: cfg.API.Port, SANs: append([]string{token.ServerName(node.Cluster.ID)}, cfg.API.ExtraSANs...), Encrypt: cfg.Secrets.EncryptAtRest,
		PodCIDRs: commas(cfg.Network.PodCIDRs), ServiceCIDRs: commas(cfg.Network.ServiceCIDRs), Domain: cfg.Network.DNSDomain,
		APIServer: flags(cfg.Components.APIServer), ControllerManager: flags(cfg.Components.ControllerManager), Scheduler: flags(cfg.Components.Scheduler),
	}
	if node.Cluster.Replicated {
		// Once it has joined, a server depends on no other to start.
		s.ClusterInit, s.Etcd = !node.Cluster.Learner, flags(cfg.Components.Etcd)
		if raised := node.RaisedQuota(cfg.Components.Etcd.Args[distro.QuotaFlag]); raised != "" {
			s.Etcd = append(slices.DeleteFunc(s.Etcd, func(arg string) bool { return strings.HasPrefix(arg, distro.QuotaFlag+"=") }), distro.QuotaFlag+"="+raised)
		}
		// k3s gives etcd's certificates these names too. A peer refuses a connection from an address that is not among them.
		if node.Source.IsValid() {
			s.SANs = append(s.SANs, node.Source.String())
		}
	} else {
		s.Datastore = endpoint
	}
	if name, _, err := net.SplitHostPort(cfg.API.Endpoint); err == nil {
		s.SANs = append(s.SANs, name)
	}
	if cfg.Network.CNI == config.CNINone {
		s.FlannelBackend, s.NoNetworkPolicy = "none", true
	}
	return s
}

func commas[T fmt.Stringer](items []T) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return strings.Join(texts, ",")
}

func flags(c config.Component) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Args)) {
		list = append(list, name+"="+c.Args[name])
	}
	return list
}

// registries is k3s's registries.yaml.
type registries struct {
	Mirrors map[string]mirrors `json:"mirrors"`
	Configs map[string]access  `json:"configs"`
}

type mirrors struct {
	Endpoints []string `json:"endpoint"`
}

type access struct {
	Auth struct {
		Username string `json:"username"`
		Password string `json:"password"`
	} `json:"auth,omitzero"`
	TLS struct {
		CAFile   string `json:"ca_file,omitempty"`
		Insecure bool   `json:"insecure_skip_verify,omitempty"`
	} `json:"tls,omitzero"`
}

func registriesOf(configured map[string]config.Registry) registries {
	r := registries{map[string]mirrors{}, map[string]access{}}
	allow := func(server string, with config.Access) {
		var a access
		a.Auth.Username, a.Auth.Password, a.TLS.CAFile, a.TLS.Insecure = with.Username, string(with.Password), with.CAFile, with.InsecureSkipVerify
		if a != (access{}) {
			r.Configs[server] = a
		}
	}
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		allow(name, configured[name].Access)
		for _, m := range configured[name].Mirrors {
			if u, err := url.Parse(m.URL); err == nil { // The loader has checked it.
				r.Mirrors[name] = mirrors{append(r.Mirrors[name].Endpoints, m.URL)}
				allow(u.Host, m.Access)
			}
		}
	}
	return r
}

// switches holds the disable settings from all of k3s's files, each with its list of values.
type switches map[string][]string

// readConfigs yields k3s's files in the order in which it merges them. It passes
// over one that cannot be read, which k3s itself refuses.
func readConfigs(main string) iter.Seq2[string, map[string]any] {
	return func(yield func(string, map[string]any) bool) {
		dropIns, _ := filepath.Glob(main + ".d/*.y*ml") // The pattern is valid.
		for _, path := range append([]string{main}, dropIns...) {
			var values map[string]any
			if yaml.Unmarshal([]byte(read(path)), &values) == nil && !yield(path, values) {
				return
			}
		}
	}
}

func readSwitches(main string) switches {
	merged := switches{}
	for _, values := range readConfigs(main) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			name, adds := strings.CutSuffix(key, "+")
			if !adds {
				delete(merged, name)
			}
			if strings.HasPrefix(name, "disable") {
				merged[name] = append(merged[name], strings.FieldsFunc(fmt.Sprint(values[key]), func(r rune) bool { return strings.ContainsRune("[], ", r) })...)
			}
		}
	}
	return merged
}

// off reports whether a component, or one of the packaged manifests, is turned off.
func (s switches) off(name string) bool {
	off, _ := strconv.ParseBool(strings.Join(s["disable-"+name], ""))
	return off || slices.Contains(s["disable"], name)
}
