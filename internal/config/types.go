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
	// The Kubernetes distribution that the node runs.
	Distribution Distribution `json:"distribution,omitempty" enum:"kubeadm,k3s" key:"refused" why:"one distribution cannot take over another's data"`
	// The Kubernetes version. Raising it upgrades the node; kubetend never changes the version on its own. Default: the bundle's version, or else the newest tested version.
	Version string `json:"version,omitempty" key:"upgrade"`
	// The Node's name. Default: derived from the host name at the first boot, and never changed afterwards.
	Name string `json:"name,omitempty" key:"refused" why:"the Node, its certificates and its etcd member carry the original name"`
	// What the node does in its cluster. Default: the role of its join token, or else control-plane.
	Role Role `json:"role,omitempty" enum:"control-plane,worker,tie-breaker" key:"refused" why:"a worker and a control plane have different credentials; leave, and join again"`
	// Which cluster the node belongs to.
	Join Join `json:"join,omitzero" key:"live"`
	// Labels of the Node. Removing a label here removes it from the Node.
	Labels map[string]string `json:"labels,omitempty" key:"live"`
	// Annotations of the Node. Removing an annotation here removes it from the Node.
	Annotations map[string]string `json:"annotations,omitempty" key:"live" hide:"by-name"`
	// Taints of the Node. Removing a taint here removes it from the Node.
	Taints []Taint `json:"taints,omitempty" key:"live"`
	// The node's address and the cluster's networks.
	Network Network `json:"network,omitzero"`
	// How clients reach the API server.
	API API `json:"api,omitzero"`
	// Settings of individual Kubernetes components.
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
	// When upgrades of Kubernetes and of the container runtime may start.
	Upgrade Upgrade `json:"upgrade,omitzero"`
	// The add-ons to install on the cluster. Drop-ins merge the items by name.
	Addons []Addon `json:"addons,omitempty" key:"live"`
	// Host settings. kubetend does not touch a setting that you leave out.
	Host Host `json:"host,omitzero"`
	// The checks that run before the node starts.
	Preflight Preflight `json:"preflight,omitzero"`
	// The repairs that the node makes automatically.
	Repairs Repairs `json:"repairs,omitzero"`
	// The programs in hooks.d.
	Hooks Hooks `json:"hooks,omitzero"`
	// Metrics, health endpoints and the daemon's log.
	Monitoring Monitoring `json:"monitoring,omitzero"`
	// Running on the EVE operating system.
	EVE EVE `json:"eve,omitzero"`
	// When an edited config file takes effect: as soon as it changes (auto), or at the next apply, up, SIGHUP or daemon start (manual).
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

// K3sSettings holds the settings that apply only to k3s.
type K3sSettings struct {
	// Keys of k3s's own config.yaml, as YAML text. They override the values that kubetend sets.
	Override Secret `json:"override,omitempty"`
	// A file that holds the text for k3s.override. Editing the file restarts k3s.
	OverrideFile string `json:"overrideFile,omitempty"`
	// The server token with which k3s encrypts its keys. Changing the value rotates the token, which works only while the cluster has one server. Default: a random token.
	Token Secret `json:"token,omitempty"`
	// A file that holds the value for k3s.token.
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

// Join says which cluster a node belongs to. If it is empty, the node stays in its current cluster.
type Join struct {
	// The token of the cluster to join.
	Token Secret `json:"token,omitempty"`
	// A file that holds the join token.
	TokenFile string `json:"tokenFile,omitempty"`
	// Make the node leave its cluster and run a single-node cluster of its own.
	Standalone bool `json:"standalone,omitempty"`
	// What to do when a join makes no progress.
	Watchdog Watchdog `json:"watchdog,omitzero"`
}

// Watchdog says what to do when a join makes no progress.
type Watchdog struct {
	// How long a join may make no progress before kubetend restarts it.
	Stall Duration `json:"stall,omitempty"`
	// How many times kubetend tries to join before it gives up.
	Attempts int `json:"attempts,omitempty"`
	// After the last attempt fails, reboot the host once and make the same number of attempts again.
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
	// The node's IP address, or an interface or CIDR from which to pick it. Default: the address on the default route.
	Address string `json:"address,omitempty" key:"restart,protects"`
	// The pod networks, at most one for each IP family.
	PodCIDRs []netip.Prefix `json:"podCIDRs,omitempty" key:"refused,cluster,workers" why:"each Node holds a part of the old network, and Kubernetes never reassigns it"`
	// The Service networks, at most one for each IP family.
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs,omitempty" key:"refused,cluster,workers" why:"existing Services, cluster DNS among them, have addresses in the old network"`
	// The cluster's DNS domain.
	DNSDomain string `json:"dnsDomain,omitempty" key:"refused,cluster,workers" why:"running pods and the API server's certificate use the old domain"`
	// The pod network plugin: bridge for kubeadm, flannel for k3s. Set none to install a plugin yourself.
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

// BringsPlugins reports whether the pod network and its CNI plugins come with the distribution.
func (c CNI) BringsPlugins() bool { return c == CNIFlannel }

// API says how clients reach the API server.
type API struct {
	// The port on which this node's API server listens.
	Port int `json:"port,omitempty" key:"restart"`
	// Your own load balancer or VIP, as host:port. Default: a loopback proxy on each node.
	Endpoint string `json:"endpoint,omitempty" key:"restart,cluster,workers"`
	// Additional names and addresses for the API server's certificate.
	ExtraSANs []string `json:"extraSANs,omitempty" key:"restart,cluster"`
}

// Components holds the settings of individual Kubernetes components.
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
	// Use kubeadm's default startup probes, and wait for old leader Leases to expire instead of freeing them. The node then starts more slowly. k3s ignores this key.
	StockTiming bool `json:"stockTiming,omitempty" key:"restart"`
}

// Component holds the settings of one Kubernetes component.
type Component struct {
	// Command-line flags by name, without the leading dashes.
	Args map[string]string `json:"args,omitempty" hide:"by-name"`
}

// Secrets says how Secrets are stored.
type Secrets struct {
	// Encrypt Secrets in the datastore. Changing this key rewrites all existing Secrets. Default: on in a new cluster, except on EVE.
	EncryptAtRest bool `json:"encryptAtRest,omitempty" key:"restart,cluster"`
}

// Runtime selects the container runtime.
type Runtime struct {
	// The socket of a CRI runtime that the host runs, as unix:///path. Default: a runtime that is already running on the host; if there is none, kubetend starts one.
	Endpoint string `json:"endpoint,omitempty" key:"refused" why:"the old runtime holds the running pods, which would then run twice"`
	// The runtime that kubetend runs when the host runs none. For cri-o, you must install CRI-O first. With k3s the default is embedded, which is k3s's built-in containerd.
	Start RuntimeKind `json:"start,omitempty" enum:"containerd,cri-o,embedded" key:"refused" why:"the old runtime holds the running pods, which would then run twice"`
	// Give each pod its own SELinux labels. This applies only to a containerd that kubetend runs. The host needs container-selinux.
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
	// Mirrors to try, in order, before the registry itself.
	Mirrors []Mirror `json:"mirrors,omitempty"`
	Access
}

// Mirror is a server that holds another registry's images.
type Mirror struct {
	// The mirror's http or https URL.
	URL string `json:"url"`
	Access
}

// Access holds the credentials and TLS settings for a registry or a mirror.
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
	// Additional hosts, domains and CIDRs that bypass the proxy. The cluster's own addresses always bypass it.
	NoProxy []string `json:"noProxy,omitempty"`
	// A link-local address, such as 169.254.100.1, that kubetend adds to the host so that pods can reach a proxy running on the host.
	Anchor netip.Addr `json:"anchor,omitzero"`
}

// Artifacts says where programs and images come from.
type Artifacts struct {
	// The path of an air-gap bundle. kubetend copies the bundle, so you can remove the drive afterwards.
	Bundle string `json:"bundle,omitempty" key:"live"`
	// The URL of a download server to try before the official release sites. It must serve each file at MIRROR/HOST/PATH.
	Mirror string `json:"mirror,omitempty" key:"live"`
	// SHA-256 digests by file name. They replace the publishers' checksum files.
	Digests map[string]string `json:"digests,omitempty" key:"live,protects"`
}

// Backup says when backups are made, and where they are kept.
type Backup struct {
	// When to make a backup, as a cron expression in the host's time zone, or "off".
	Schedule string `json:"schedule,omitempty" key:"live,protects"`
	// How many automatic backups of each kind to keep. kubetend never deletes a manual backup.
	Keep int `json:"keep,omitempty" key:"live,protects"`
	// The folder that holds the backups.
	Dir string `json:"dir,omitempty" key:"live,protects"`
	// The age public keys with which to encrypt the backups.
	Recipients []string `json:"recipients,omitempty" key:"live,protects"`
	// Restore the newest good backup automatically if the datastore of the cluster's only control plane is damaged. Writes made after that backup are lost.
	AutoRestore bool `json:"autoRestore,omitempty" key:"live,protects"`
	// S3-compatible storage that gets a copy of each backup.
	S3 S3 `json:"s3,omitzero" key:"live,protects"`
}

// S3 is a bucket on an S3-compatible server.
type S3 struct {
	// The server, the bucket and any prefix, as https://HOST/BUCKET/PREFIX.
	URL string `json:"url,omitempty"`
	// The bucket's region. Default: the region that the server reports.
	Region string `json:"region,omitempty"`
	// The ID of the access key.
	AccessKey string `json:"accessKey,omitempty"`
	// The secret of the access key.
	SecretKey Secret `json:"secretKey,omitempty"`
	// A file that holds the secret of the access key.
	SecretKeyFile string `json:"secretKeyFile,omitempty"`
	// An AWS shared credentials file. kubetend reads its default profile at each use, so the file may hold temporary keys.
	CredentialsFile string `json:"credentialsFile,omitempty"`
	// Use the role of the cloud instance that the node runs on.
	InstanceRole bool `json:"instanceRole,omitempty"`
	// A PEM file with the authority that signed the server's certificate.
	CAFile string `json:"caFile,omitempty"`
	// Also upload unencrypted backups. Anyone who can read the bucket can then read the cluster's keys.
	AllowUnencrypted bool `json:"allowUnencrypted,omitempty"`
}

// Upgrade says when upgrades of Kubernetes and of the container runtime may start.
type Upgrade struct {
	// The maintenance window for upgrades that the config asks for, and for replacing the runtime. Default: any time.
	Window Window `json:"window,omitzero" key:"live,protects"`
	// When kubetend updates the containerd, runc and CNI plugins that it installed: automatically (auto), or only during a Kubernetes upgrade (with-kubernetes).
	Runtime RuntimeUpgrades `json:"runtime,omitempty" enum:"auto,with-kubernetes" key:"live,protects"`
}

// RuntimeUpgrades says when the runtime is replaced.
type RuntimeUpgrades string

// The values of upgrade.runtime.
const (
	RuntimeAuto           RuntimeUpgrades = "auto"
	RuntimeWithKubernetes RuntimeUpgrades = "with-kubernetes"
)

// Window is a span of time that recurs.
type Window struct {
	// When the maintenance window opens, as a cron expression in the host's time zone. Upgrades that the config asks for, and runtime updates, wait for the window.
	Start string `json:"start,omitempty"`
	// How long the window stays open, such as 2h.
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
	// The mounts and paths that the daemon waits for before it reads its state.
	WaitFor WaitFor `json:"waitFor,omitzero"`
	// If the clock has gone backwards, set it to the last time that the node recorded. Use this on a host with no time source.
	AdvanceClock bool `json:"advanceClock,omitempty" key:"live"`
	// Additional kernel modules to load.
	Modules []string `json:"modules,omitempty" key:"live"`
	// Additional sysctls to set, by dotted name.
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

// WaitFor lists the mounts and paths that the daemon waits for before it reads its state.
type WaitFor struct {
	// Folders that must be mount points before the node starts.
	Mounts []string `json:"mounts,omitempty" key:"live,protects"`
	// Files or folders that must exist before the node starts.
	Paths []string `json:"paths,omitempty" key:"live,protects"`
}

// Preflight tunes the checks that run before the node starts.
type Preflight struct {
	// The names of preflight checks whose errors count only as warnings.
	Waive []string `json:"waive,omitempty" key:"live"`
}

// Repairs tunes the repairs that the node makes automatically.
type Repairs struct {
	// The names of repairs to turn off. kubetend still reports the faults that they would fix.
	Disabled []string `json:"disabled,omitempty" key:"live,protects"`
}

// Hooks tunes the programs in hooks.d.
type Hooks struct {
	// How long each hook may run, such as 90s.
	Timeout Duration `json:"timeout,omitempty" key:"live"`
	// Additional folders of hooks, with the same layout as /etc/kubetend/hooks.d.
	Dirs []string `json:"dirs,omitempty" key:"live,protects"`
}

// Monitoring configures the metrics, health endpoints and log. Its defaults are
// not filled in, so that a node's stored config keeps its digest.
type Monitoring struct {
	// The address and port of /metrics, /livez and /readyz, or "off". These endpoints have no authentication. Default: 127.0.0.1:10270.
	Listen string `json:"listen,omitempty" key:"live,protects"`
	// The format of the daemon's log. Default: text.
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
