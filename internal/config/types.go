// Package config reads, checks and compares a node's configuration.
package config

import (
	"encoding/json"
	"log/slog"
	"net/netip"
	"time"
)

// The type of kubetend's own document.
const (
	APIVersion = "kubetend/v1"
	Kind       = "NodeConfig"
)

// Config is everything that the operator asked for, with drop-ins merged,
// defaults filled in and secret files read. Its JSON form is stored as the last
// good config, so it holds secrets and must stay readable.
type Config struct {
	Node
	Documents Documents `json:"documents,omitzero"`
	Origin
}

// Documents are kubeadm's own documents as canonical JSON, with their apiVersion
// and kind. Each is nil unless it sets something.
type Documents struct {
	Cluster   json.RawMessage `json:"cluster,omitempty" kind:"ClusterConfiguration" key:"restart,cluster,workers"`
	Kubelet   json.RawMessage `json:"kubelet,omitempty" kind:"KubeletConfiguration" key:"restart,cluster,workers"`
	KubeProxy json.RawMessage `json:"kubeProxy,omitempty" kind:"KubeProxyConfiguration" key:"restart,cluster"`
}

// Node is the NodeConfig document. The comments on its fields, at every depth,
// are the descriptions in the schema and in the manual. See [key] for the tags.
type Node struct {
	// The version of this format. A drop-in may leave it out.
	APIVersion string `json:"apiVersion" enum:"kubetend/v1"`
	// The type of this document. A drop-in may leave it out.
	Kind string `json:"kind" enum:"NodeConfig"`
	// The Kubernetes distribution to drive.
	Distribution Distribution `json:"distribution,omitempty" enum:"kubeadm,k3s" key:"refused" why:"one distribution cannot take over another's data"`
	// The Kubernetes version. Default: the bundle's, else the newest tested. Raising it upgrades the node, which never moves by itself.
	Version string `json:"version,omitempty" key:"upgrade"`
	// The Node's name. Default: made from the host name, then kept for good.
	Name string `json:"name,omitempty" key:"refused" why:"the Node, its certificates and its etcd member carry the first name"`
	// What the node does in its cluster. Default: what its token is for, else control-plane.
	Role Role `json:"role,omitempty" enum:"control-plane,worker,tie-breaker" key:"refused" why:"a worker and a control plane have different credentials; leave, and join again"`
	// Which cluster the node belongs to.
	Join Join `json:"join,omitzero" key:"live"`
	// Labels of the Node. One that leaves this map leaves the Node.
	Labels map[string]string `json:"labels,omitempty" key:"live"`
	// Annotations of the Node. One that leaves this map leaves the Node.
	Annotations map[string]string `json:"annotations,omitempty" key:"live" hide:"by-name"`
	// Taints of the Node. One that leaves this list leaves the Node.
	Taints []Taint `json:"taints,omitempty" key:"live"`
	// The node's address and the cluster's networks.
	Network Network `json:"network,omitzero"`
	// How clients reach the API server.
	API API `json:"api,omitzero"`
	// Settings of single Kubernetes components.
	Components Components `json:"components,omitzero"`
	// Settings of k3s itself.
	K3s K3sSettings `json:"k3s,omitzero" key:"restart,protects"`
	// How Secrets are stored.
	Secrets Secrets `json:"secrets,omitzero"`
	// The container runtime.
	Runtime Runtime `json:"runtime,omitzero"`
	// Mirrors and credentials by registry host, such as docker.io.
	Registries map[string]Registry `json:"registries,omitempty" key:"restart,protects"`
	// The proxy for downloads and image pulls. Cluster traffic bypasses it.
	Proxy Proxy `json:"proxy,omitzero" key:"restart"`
	// Where programs and images come from.
	Artifacts Artifacts `json:"artifacts,omitzero"`
	// Backups of the cluster, which each control plane makes.
	Backup Backup `json:"backup,omitzero"`
	// When a raised version takes effect.
	Upgrade Upgrade `json:"upgrade,omitzero"`
	// What runs on the cluster. Drop-ins merge the items by name.
	Addons []Addon `json:"addons,omitempty" key:"live"`
	// Host settings. Those left out are not touched.
	Host Host `json:"host,omitzero"`
	// The checks that run before the node starts.
	Preflight Preflight `json:"preflight,omitzero"`
	// What the node mends by itself.
	Repairs Repairs `json:"repairs,omitzero"`
	// The programs in hooks.d.
	Hooks Hooks `json:"hooks,omitzero"`
	// Metrics, health endpoints and the daemon's log.
	Monitoring Monitoring `json:"monitoring,omitzero"`
	// Running on the EVE operating system.
	EVE EVE `json:"eve,omitzero"`
	// When a changed file takes effect.
	Reload Reload `json:"reload,omitempty" enum:"auto,manual" key:"live,protects"`
}

// addedDefaults holds the default of every key that was added after the first release.
// Configs that were stored earlier lack these keys, and get the defaults when they are
// read. If zero is a valid value of such a key, leave omitempty out of its JSON tag, or
// a stored zero is read back as the default.
func addedDefaults() (c Config) {
	c.Upgrade.Runtime = RuntimeAuto
	return c
}

// Distribution names a driver.
type Distribution string

// The distributions.
const (
	Kubeadm Distribution = "kubeadm"
	K3s     Distribution = "k3s"
)

// K3sSettings are for what only k3s has.
type K3sSettings struct {
	// Keys of k3s's own config.yaml, as YAML text. They win over kubetend's.
	Override Secret `json:"override,omitempty"`
	// A file that holds that text. Changing it restarts k3s.
	OverrideFile string `json:"overrideFile,omitempty"`
	// k3s's own server token, which encrypts its keys. Changing it rotates it, on a cluster's only server. Default: a random one.
	Token Secret `json:"token,omitempty"`
	// A file that holds that token.
	TokenFile string `json:"tokenFile,omitempty"`
}

// Role is what a node does in its cluster.
type Role string

// The roles.
const (
	ControlPlane Role = "control-plane"
	Worker       Role = "worker"
	// TieBreaker is a control plane that takes no workloads.
	TieBreaker Role = "tie-breaker"
)

// Votes reports whether the role runs a control plane, with a member of the datastore.
func (r Role) Votes() bool { return r != Worker }

// Join says which cluster a node belongs to. Saying nothing leaves it where it is.
type Join struct {
	// The token of the cluster to join.
	Token Secret `json:"token,omitempty"`
	// A file that holds the token.
	TokenFile string `json:"tokenFile,omitempty"`
	// Setting this makes the node leave its cluster and run its own.
	Standalone bool `json:"standalone,omitempty"`
	// What to do about a join that gets nowhere.
	Watchdog Watchdog `json:"watchdog,omitzero"`
}

// Watchdog says what to do about a join that gets nowhere.
type Watchdog struct {
	// How long a join may go without progress.
	Stall Duration `json:"stall,omitempty"`
	// How often a join is tried before it is given up.
	Attempts int `json:"attempts,omitempty"`
	// Reboot the host once when the attempts are spent, and try as often again.
	Reboot bool `json:"reboot,omitempty"`
}

// Reload says when a changed file takes effect.
type Reload string

// The ways to reload.
const (
	// ReloadAuto follows every change of the files.
	ReloadAuto Reload = "auto"
	// ReloadManual waits for apply, up, SIGHUP or the daemon's next start.
	ReloadManual Reload = "manual"
)

// Taint is a Kubernetes taint.
type Taint struct {
	// The key that a toleration must name.
	Key string `json:"key"`
	// The value that a toleration may match.
	Value string `json:"value,omitempty"`
	// What happens to pods that do not tolerate the taint.
	Effect string `json:"effect" enum:"NoSchedule,PreferNoSchedule,NoExecute"`
}

// Network holds the node's address and the cluster's networks.
type Network struct {
	// An address, an interface or a CIDR. Default: the address on the default route.
	Address string `json:"address,omitempty" key:"restart,protects"`
	// The pod networks, at most one for each IP family.
	PodCIDRs []netip.Prefix `json:"podCIDRs,omitempty" key:"refused,cluster,workers" why:"each Node holds a part of the old network, and Kubernetes never reassigns it"`
	// The Service networks, at most one for each IP family.
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs,omitempty" key:"refused,cluster,workers" why:"existing Services, cluster DNS among them, have addresses in the old network"`
	// The cluster's DNS domain.
	DNSDomain string `json:"dnsDomain,omitempty" key:"refused,cluster,workers" why:"running pods and the API server's certificate use the old domain"`
	// The pod network plugin: bridge for kubeadm, flannel for k3s. With none, you install one.
	CNI CNI `json:"cni,omitempty" enum:"bridge,flannel,none" key:"refused,cluster,workers" why:"running pods are attached to the old pod network"`
}

// CNI names a pod network.
type CNI string

// The pod networks.
const (
	CNIBridge  CNI = "bridge"
	CNIFlannel CNI = "flannel"
	CNINone    CNI = "none"
)

// BringsPlugins reports whether the pod network comes with the distribution, plugins and all.
func (c CNI) BringsPlugins() bool { return c == CNIFlannel }

// API says how clients reach the API server.
type API struct {
	// The port on which this node's API server listens.
	Port int `json:"port,omitempty" key:"restart"`
	// Your own load balancer or VIP, as host:port. Default: a loopback proxy on each node.
	Endpoint string `json:"endpoint,omitempty" key:"restart,cluster,workers"`
	// More names and addresses for the API server's certificate.
	ExtraSANs []string `json:"extraSANs,omitempty" key:"restart,cluster"`
}

// Components holds the settings of single Kubernetes components.
type Components struct {
	// The API server.
	APIServer Component `json:"apiServer,omitzero" key:"restart,cluster"`
	// The controller manager.
	ControllerManager Component `json:"controllerManager,omitzero" key:"restart,cluster"`
	// The scheduler.
	Scheduler Component `json:"scheduler,omitzero" key:"restart,cluster"`
	// The datastore.
	Etcd Component `json:"etcd,omitzero" key:"restart,cluster"`
	// The kubelet.
	Kubelet Component `json:"kubelet,omitzero" key:"restart,protects"`
	// Keep kubeadm's startup probes, and let old Leases run out. The node then starts more slowly. k3s ignores this.
	StockTiming bool `json:"stockTiming,omitempty" key:"restart"`
}

// Component holds the settings of one Kubernetes component.
type Component struct {
	// Command-line flags by name, without the leading dashes.
	Args map[string]string `json:"args,omitempty" hide:"by-name"`
}

// Secrets says how Secrets are stored.
type Secrets struct {
	// Encrypt Secrets in the datastore. Changing this rewrites those that exist. Default: on in a new cluster, except on EVE.
	EncryptAtRest bool `json:"encryptAtRest,omitempty" key:"restart,cluster"`
}

// Runtime selects the container runtime.
type Runtime struct {
	// The socket of a CRI runtime that the host runs, as unix:///path. Default: one that is found running, else kubetend runs its own.
	Endpoint string `json:"endpoint,omitempty" key:"refused" why:"the old runtime holds the running pods, which would then run twice"`
	// The runtime that kubetend runs when the host runs none. CRI-O must be installed already. For k3s the default is embedded: the containerd within it.
	Start RuntimeKind `json:"start,omitempty" enum:"containerd,cri-o,embedded" key:"refused" why:"the old runtime holds the running pods, which would then run twice"`
	// Have the containerd that kubetend runs give each pod SELinux labels of its own. The host needs container-selinux.
	SELinux bool `json:"selinux,omitempty" key:"restart,protects"`
}

// IsEmbedded reports whether the runtime starts and stops with the distribution's main process.
func (r Runtime) IsEmbedded() bool { return r.Endpoint == "" && r.Start == Embedded }

// RuntimeKind names a container runtime.
type RuntimeKind string

// The runtimes.
const (
	Containerd RuntimeKind = "containerd"
	CRIO       RuntimeKind = "cri-o"
	Embedded   RuntimeKind = "embedded"
)

// Registry says how images of one registry are pulled.
type Registry struct {
	// Tried in order before the registry itself.
	Mirrors []Mirror `json:"mirrors,omitempty"`
	Access
}

// Mirror is a server that holds another registry's images.
type Mirror struct {
	// The mirror's http or https URL.
	URL string `json:"url"`
	Access
}

// Access is what it takes to talk to a registry or a mirror.
type Access struct {
	// The user to log in as.
	Username string `json:"username,omitempty"`
	// The user's password or token.
	Password Secret `json:"password,omitempty"`
	// A file that holds the password.
	PasswordFile string `json:"passwordFile,omitempty"`
	// A PEM file with the authority that signed the server's certificate.
	CAFile string `json:"caFile,omitempty"`
	// Accept any server certificate.
	InsecureSkipVerify bool `json:"insecureSkipVerify,omitempty"`
}

// Proxy is the proxy for downloads and image pulls.
type Proxy struct {
	// The proxy's URL for plain HTTP. It may hold a password.
	HTTP Secret `json:"http,omitempty"`
	// A file that holds the URL for plain HTTP.
	HTTPFile string `json:"httpFile,omitempty"`
	// The proxy's URL for HTTPS. It may hold a password.
	HTTPS Secret `json:"https,omitempty"`
	// A file that holds the URL for HTTPS.
	HTTPSFile string `json:"httpsFile,omitempty"`
	// More hosts, domains and CIDRs to reach directly. The cluster's own are always added.
	NoProxy []string `json:"noProxy,omitempty"`
	// A link-local address to keep on the host, such as 169.254.100.1, at which pods reach a proxy that runs there.
	Anchor netip.Addr `json:"anchor,omitzero"`
}

// Artifacts says where programs and images come from.
type Artifacts struct {
	// An air-gap bundle. It is copied, so its medium can go afterwards.
	Bundle string `json:"bundle,omitempty" key:"live"`
	// A server to try before the official release sites, with each site's files under its host name.
	Mirror string `json:"mirror,omitempty" key:"live"`
	// SHA-256 digests by file name. They replace the publishers' checksum files.
	Digests map[string]string `json:"digests,omitempty" key:"live,protects"`
}

// Backup says when backups are made, and where they are kept.
type Backup struct {
	// When to make one, in cron's form and the host's time zone, or "off".
	Schedule string `json:"schedule,omitempty" key:"live,protects"`
	// How many to keep of each automatic kind. Those that you make stay.
	Keep int `json:"keep,omitempty" key:"live,protects"`
	// The folder that holds them.
	Dir string `json:"dir,omitempty" key:"live,protects"`
	// The age public keys to encrypt them for.
	Recipients []string `json:"recipients,omitempty" key:"live,protects"`
	// Restore the newest good backup when the cluster's only datastore is damaged. Later writes are lost.
	AutoRestore bool `json:"autoRestore,omitempty" key:"live,protects"`
	// S3-compatible storage that gets a copy of each.
	S3 S3 `json:"s3,omitzero" key:"live,protects"`
}

// S3 is a bucket on an S3-compatible server.
type S3 struct {
	// The server, the bucket and any prefix, as https://HOST/BUCKET/PREFIX.
	URL string `json:"url,omitempty"`
	// The bucket's region. Default: the server is asked.
	Region string `json:"region,omitempty"`
	// The ID of the access key.
	AccessKey string `json:"accessKey,omitempty"`
	// The secret of the access key.
	SecretKey Secret `json:"secretKey,omitempty"`
	// A file that holds the secret.
	SecretKeyFile string `json:"secretKeyFile,omitempty"`
	// A file in the form of AWS's shared credentials, whose default profile is read at each use. It may hold temporary keys.
	CredentialsFile string `json:"credentialsFile,omitempty"`
	// Use the role of the cloud instance that the node runs on.
	InstanceRole bool `json:"instanceRole,omitempty"`
	// A PEM file with the authority that signed the server's certificate.
	CAFile string `json:"caFile,omitempty"`
	// Copy backups that are not encrypted, and so show the cluster's keys to whoever reads the bucket.
	AllowUnencrypted bool `json:"allowUnencrypted,omitempty"`
}

// Upgrade says when a raised version and a newer runtime take effect.
type Upgrade struct {
	// When an upgrade that the config asks for may begin, and the replacement of the runtime. Default: at once.
	Window Window `json:"window,omitzero" key:"live,protects"`
	// When a containerd, runc and CNI plugins that kubetend has installed are replaced by the current ones: by themselves, or only in an upgrade of Kubernetes.
	Runtime RuntimeUpgrades `json:"runtime,omitempty" enum:"auto,with-kubernetes" key:"live,protects"`
}

// RuntimeUpgrades says when the runtime is replaced.
type RuntimeUpgrades string

// The times at which it is.
const (
	RuntimeAuto           RuntimeUpgrades = "auto"
	RuntimeWithKubernetes RuntimeUpgrades = "with-kubernetes"
)

// Window is a span of time that recurs.
type Window struct {
	// When it opens, in cron's form and the host's time zone.
	Start string `json:"start,omitempty"`
	// How long it stays open, such as 2h.
	Duration Duration `json:"duration,omitempty"`
}

// Host holds the host settings that kubetend applies at every boot.
type Host struct {
	// The host name to set.
	Hostname string `json:"hostname,omitempty" key:"live"`
	// The management interface to bring up.
	Interface Interface `json:"interface,omitzero"`
	// The host's resolver.
	DNS DNS `json:"dns,omitzero" key:"live"`
	// What must be there before any state is read.
	WaitFor WaitFor `json:"waitFor,omitzero"`
	// Set a clock that has gone back to the last time seen, for a host with no time source.
	AdvanceClock bool `json:"advanceClock,omitempty" key:"live"`
	// More kernel modules to load.
	Modules []string `json:"modules,omitempty" key:"live"`
	// More sysctls to set, by dotted name.
	Sysctls map[string]string `json:"sysctls,omitempty" key:"live"`
}

// Interface is a statically configured network interface.
type Interface struct {
	// The interface's name, such as eth0.
	Name string `json:"name,omitempty" key:"restart"`
	// The address with its prefix length, such as 192.0.2.10/24.
	Address netip.Prefix `json:"address,omitzero" key:"restart"`
	// The default route's next hop.
	Gateway netip.Addr `json:"gateway,omitzero" key:"live"`
}

// DNS is the host's resolver.
type DNS struct {
	// The name servers' addresses.
	Servers []netip.Addr `json:"servers,omitempty"`
	// The domains in which to look up short names.
	Search []string `json:"search,omitempty"`
}

// WaitFor lists what must be there before any state is read.
type WaitFor struct {
	// Folders that must be mount points.
	Mounts []string `json:"mounts,omitempty" key:"live,protects"`
	// Files or folders that must exist.
	Paths []string `json:"paths,omitempty" key:"live,protects"`
}

// Preflight tunes the checks that run before the node starts.
type Preflight struct {
	// Checks whose errors count as warnings, by name.
	Waive []string `json:"waive,omitempty" key:"live"`
}

// Repairs tunes what the node mends by itself.
type Repairs struct {
	// Repairs that are not made, by name. Their faults are still reported.
	Disabled []string `json:"disabled,omitempty" key:"live,protects"`
}

// Hooks tunes the programs in hooks.d.
type Hooks struct {
	// How long each hook may run, such as 90s.
	Timeout Duration `json:"timeout,omitempty" key:"live"`
	// More folders that are laid out as hooks.d is.
	Dirs []string `json:"dirs,omitempty" key:"live,protects"`
}

// Monitoring says how the daemon shows itself to other programs. Its defaults are
// not filled in, so that a node's stored config keeps its digest.
type Monitoring struct {
	// The address and port of /metrics, /livez and /readyz, or "off". They ask for no credentials. Default: 127.0.0.1:10270.
	Listen string `json:"listen,omitempty" key:"live,protects"`
	// The form of the lines in the daemon's log. Default: text.
	LogFormat LogFormat `json:"logFormat,omitempty" enum:"text,json" key:"live"`
}

// Secret is text that must stay out of logs and messages. Printing one shows a
// placeholder; convert it to a string to use it.
type Secret string

func (Secret) String() string { return "(hidden)" }

// GoString hides the secret from the %#v verb.
func (s Secret) GoString() string { return s.String() }

// LogValue hides the secret from slog's JSON handler, which does not call String.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// Duration is a time span written as 90s or 5m.
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}
