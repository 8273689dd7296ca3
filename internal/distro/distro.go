// Package distro is the boundary between kubetend and a Kubernetes
// distribution. Nothing outside it knows which one a node runs.
package distro

import (
	"cmp"
	"context"
	"net/netip"
	"strconv"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// Node is one node as a driver sees it.
type Node struct {
	// Config has its name and version filled in.
	Config config.Config
	// Addresses holds the node's address, and on a dual-stack node a second one.
	Addresses []netip.Addr
	// Facts has the cgroup driver of the runtime in use.
	Facts host.Facts
	// Programs is empty until they have been fetched.
	Programs artifact.Set
	// ComponentVersions has the components that come from a release other than the config's. Others has
	// the programs of those releases.
	ComponentVersions state.Parts
	Others            map[string]artifact.Set
	RuntimeEndpoint   string
	// Founded means that the cluster files on this host are kubetend's own, and
	// not leftovers.
	Founded bool
	Cluster state.Membership
	// Keys are what Enroll returned. They are set until the node has its own files.
	Keys Keys
	// Reserved is set only to start the main process.
	Reserved Reservation
	// Source is the address from which the host connects to its subnet, if that is not the node's.
	Source netip.Addr
	// Renew forces new certificates, even if the current ones are valid.
	Renew bool
}

// Parts returns the releases of all parts.
func (s Node) Parts() state.Parts { return s.ComponentVersions.With(s.Config.Version) }

// As returns the node as it would be if all components came from the given release.
func (s Node) As(version string) Node {
	if version != s.Config.Version {
		s.Config.Version, s.Programs = version, s.Others[version]
	}
	s.ComponentVersions = state.Parts{}
	return s
}

// QuotaFlag is etcd's flag for the most that its database may hold.
const QuotaFlag = "quota-backend-bytes"

// RaisedQuota returns the value for QuotaFlag if the quota has been raised past the operator's value, and else "".
func (s Node) RaisedQuota(configured string) string {
	if own, _ := strconv.ParseInt(configured, 10, 64); s.Cluster.Quota > cmp.Or(own, etcd.DefaultQuota) {
		return strconv.FormatInt(s.Cluster.Quota, 10)
	}
	return ""
}

// Keys are credentials, under names that only the driver knows.
type Keys map[string][]byte

// Driver drives one distribution. Each method that changes something can be interrupted and called again.
type Driver interface {
	Adopter

	// Folders says where the distribution's own runtime and pod network keep their files.
	Folders() Folders
	// UpgradeStages lists the upgrade stages for a node of the role.
	UpgradeStages(config.Role) []state.UpgradeStage
	// UsesProxy reports whether clients on all nodes reach the API through kubetend's API proxy.
	UsesProxy(config.Config) bool
	// ControlPlaneLabel returns the value that the distribution gives the control-plane role label.
	ControlPlaneLabel() string
	// Traces lists the files that show a cluster to be on this host.
	Traces(config.Config) Traces
	// Ports lists the ports that the node needs and does not hold already.
	Ports(context.Context, Node, Running) []Port
	// PeerPorts lists the TCP ports that other nodes have to reach, kubelet's first.
	PeerPorts(Node) []int
	// Images lists the images that the node needs. Without programs it lists
	// those that follow from the config alone.
	Images(context.Context, Node) (Images, error)
	// Tools lists the programs that are expected on PATH, by their names there.
	Tools(Node) map[string]string

	// Keys returns the keys that another control plane needs to join this cluster.
	Keys() (Keys, error)
	// Enroll gets a new node's credentials with its token. The connection is unused for a cluster's first node.
	Enroll(context.Context, Node, token.Token, *kube.Connection) (Keys, error)
	// Datastore describes the member of a node that votes, if its data is in etcd.
	Datastore(Node) etcd.Access
	// MayVote reports whether a join has progressed so far that the node's member may have been promoted
	// to a voter.
	MayVote(state.Operation) bool
	// LearnerGone is the failure of a joining member that the datastore no longer lists.
	LearnerGone(remedy string) error
	// Store returns a voter's copy of the cluster's data, whichever datastore holds it.
	Store(Node) Store

	// Validate fails if the distribution would not take the settings.
	Validate(context.Context, Node) error
	// Render prepares the distribution's files without touching those in use.
	Render(context.Context, Node) (Files, error)
	// Damaged lists the files in use that are missing or cannot be trusted. It
	// fails if rendering them again would not be safe.
	Damaged(node Node, member bool) ([]string, error)
	// CheckData is the cheap part of Damaged that fails if a member's data is gone.
	CheckData(node Node, member bool) error

	// Certificates lists all certificates that the node uses.
	Certificates(Node) []pki.Use

	// Main names the process that restart and stop act on.
	Main() string
	// Processes returns the main process and those that must run before it.
	Processes(Node) (main supervisor.Spec, helpers []supervisor.Spec, err error)
	// Reach tells the node's own clients where the cluster's API servers are.
	Reach(Node) error
	// ControlPlanePods names the pods in kube-system that use the datastore.
	ControlPlanePods(Node) []string
	// OutdatedPods names the control plane's pods that have to stop before the main process starts.
	OutdatedPods(context.Context, Node, Running) ([]string, error)
	// Deaths returns the last output of each control plane component that has failed and not recovered.
	Deaths(context.Context, Node, Running) (map[string]string, error)
	// Access says how to reach the API: as its administrator on a node that votes,
	// and as the kubelet on a worker.
	Access(Node) kube.Access
	// Probes returns the components' probes in two groups: those that pass once
	// the API is serving, among them one named API, and the rest.
	Probes(Node, Running) (serving, rest []health.Probe)
	// Flush makes durable what the main process has written by itself. It is called once the API serves.
	Flush(Node) error
	// Publish updates the settings stored in the cluster to match the config. It needs the API, and does
	// nothing if they match already.
	Publish(context.Context, Node, *kube.Connection) error
	// PublishAddons is Publish for kube-proxy and CoreDNS.
	PublishAddons(context.Context, Node, *kube.Connection) error
	// Services says how the node's pods get Services and DNS.
	Services(context.Context, Node, kube.Connections) Services

	// SetAside moves a cluster's data and credentials into dir.
	SetAside(node Node, dir string) error
	// PutBack undoes SetAside. It leaves what is in place already.
	PutBack(node Node, dir string) error
	// Remove deletes all else that the distribution made. Its processes and
	// pods must be gone.
	Remove(context.Context, Node) error
}

// Drivers has a driver for each distribution.
type Drivers map[config.Distribution]Driver

// Of returns the driver that a config names.
func (d Drivers) Of(cfg config.Config) Driver { return d[cmp.Or(cfg.Distribution, config.Kubeadm)] }

// Folders are empty for the parts that a distribution leaves to kubetend.
type Folders struct {
	// Runtime is where the containerd within its main process keeps its files, if there is one.
	Runtime state.Folders
	// Network is where a pod network of its own keeps its files.
	Network podnet.Dirs
}

// Services describes what the distribution runs for Services and DNS.
type Services struct {
	// NoProxy and NoDNS mean that the operator has turned kube-proxy or CoreDNS off.
	NoProxy, NoDNS bool
	// ProxyInMain means that kube-proxy is part of the main process, and not a pod.
	ProxyInMain bool
	// DNS is the name server that kubelet gives to pods. If it is invalid, that is the address of the DNS Service.
	DNS netip.Addr
}

// Store is a datastore that can be copied, and replaced by a copy.
type Store interface {
	// Folder holds its files.
	Folder() string
	// Snapshot writes a consistent copy while the store is in use, and returns its revision.
	Snapshot(ctx context.Context, path string) (revision int64, err error)
	// Rebuild prepares a single-node store from a snapshot, or else from the stopped store. The seed
	// keeps former peers from connecting, and lift raises the revision.
	Rebuild(ctx context.Context, snapshot, name, seed string, lift uint64) (revision int64, err error)
	DropRebuilt() error
	// Damage says what is wrong with its files, or "". It fails if it cannot tell.
	Damage(context.Context) (string, error)
	// UseRebuilt installs what Rebuild prepared, and moves the old data into the folder aside.
	UseRebuilt(aside string) error
}

// The driver problems that can be repaired.
const (
	// CodeAuthority and CodeEncryptionKey need Keys from a backup. CodeCredentials needs Keys from Enroll.
	CodeAuthority     problem.Code = "ca-damaged"
	CodeEncryptionKey problem.Code = "encryption-key-damaged"
	CodeCredentials   problem.Code = "credentials-lost"
	// CodeDatastoreMissing keeps a node from founding an empty cluster.
	CodeDatastoreMissing problem.Code = "datastore-missing"
)

// CredentialsLost is the problem of a worker that can no longer authenticate.
func CredentialsLost(path string, cause error) error {
	return &problem.Problem{
		Code: CodeCredentials, Severity: problem.Error, Evidence: cause.Error(),
		Message: path + " or its CA is missing, damaged or expired, and the node has no valid token",
		Remedy:  "run 'kubetend up --join TOKEN', with a token from 'kubetend token create --role worker'",
	}
}

// The names of two probes. In a list of probes, Datastore comes after the probes that it depends on.
const (
	API       = "kube-apiserver"
	Datastore = "etcd"
)

// Traces are the paths of files that an earlier Kubernetes has left on a host.
type Traces struct {
	// Node holds a node's data and identity.
	Node []string
	StaticPods
}

// Port is a TCP port that a component will listen on.
type Port struct {
	Number    int
	Component string
}

// StaticPods lists the paths of manifests that kubetend did not write.
type StaticPods struct{ Own, ControlPlane []string }

// Images are the images that a node needs.
type Images struct {
	Required []string
	Sandbox  string
	// DNS is the image that an upgrade gives CoreDNS, if kubetend does that.
	DNS string
	// Datastore is etcd's image, which a voter also has in Required. If etcd does not run from an image,
	// it is only a tag that gives the version.
	Datastore string
}

// Files are rendered files that are not yet in use.
type Files interface {
	// Install puts the files in place durably, and keeps those that need no change. The node may have
	// joined the datastore since they were rendered.
	Install(Node) error
}

// Running lets a driver look at what runs.
type Running struct {
	Child   func(name string) supervisor.Status
	Runtime Containers
	Kube    kube.Connections
}

// Containers is the part of a runtime's client that a driver may use.
type Containers interface {
	Healthy(context.Context) error
	Containers(ctx context.Context, namespace string) ([]cri.Container, error)
	Death(ctx context.Context, id string) (cri.Death, error)
}

// Environment returns the environment of a main process.
func Environment() []string {
	return []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}
}

// crashLoopExits is how many short runs in a row make a crash loop.
const crashLoopExits = 3

// ChildUp checks that a supervised child runs and stays up.
func ChildUp(child supervisor.Status) error {
	remedy := "put right what it reports; 'kubetend logs " + child.Name + "' has its whole log"
	switch {
	case child.QuickExits >= crashLoopExits && !child.Running:
		return health.CrashLoop(child.Name, child.LastExit, child.LastOutput, remedy)
	case !child.Running:
		return health.Failing(child.Name+" is not running", child.LastOutput, remedy)
	default:
		return nil
	}
}
