// Package k3s drives a stock k3s, which makes its own certificates and runs its own components. The
// driver gives k3s a config and the secrets that must survive a power cut, and monitors it.
package k3s

import (
	"context"
	"maps"
	"slices"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// The driver's problem codes.
const (
	CodeTokenLost      problem.Code = "k3s-token-lost"
	CodeConfigConflict problem.Code = "k3s-config-conflict"
	CodeTokenFixed     problem.Code = "k3s-token-fixed"
	CodeEncryption     problem.Code = "k3s-encryption-fixed"
)

// k3s's own places.
const (
	configDir    = "/etc/rancher/k3s"
	mainConfig   = configDir + "/config.yaml"
	dropInDir    = mainConfig + ".d"
	adminConfig  = configDir + "/k3s.yaml"
	passwordFile = "/etc/rancher/node/password"

	dataDir     = "/var/lib/rancher/k3s"
	unpackDir   = dataDir + "/data"
	pluginDir   = unpackDir + "/cni"
	agentDir    = dataDir + "/agent"
	serverDir   = dataDir + "/server"
	databaseDir = serverDir + "/db"
	database    = databaseDir + "/state.db"
	etcdDir     = databaseDir + "/etcd"
	serverToken = serverDir + "/token"
	tlsDir      = serverDir + "/tls"
	credDir     = serverDir + "/cred"
	runDir      = "/run/k3s"
)

// keyPair is the path of a certificate and its key, without the extension.
type keyPair string

func (k keyPair) cert() string { return string(k) + ".crt" }
func (k keyPair) key() string  { return string(k) + ".key" }

const (
	serverCA   keyPair = tlsDir + "/server-ca"
	clientCA   keyPair = tlsDir + "/client-ca"
	etcdCA     keyPair = tlsDir + "/etcd/server-ca"
	etcdClient keyPair = tlsDir + "/etcd/client"

	// An agent has only the certificates of the CAs.
	agentServerCA keyPair = agentDir + "/server-ca"
	agentClientCA keyPair = agentDir + "/client-ca"
	kubeletClient keyPair = agentDir + "/client-kubelet"
)

// The driver's files.
const (
	ownDropIn      = dropInDir + "/10-kubetend.yaml"
	reservedDropIn = dropInDir + "/20-kubetend-reserved.yaml"
	overrideDropIn = dropInDir + "/99-kubetend-override.yaml"

	ownDir         = layout.StateDir + "/k3s"
	registriesFile = ownDir + "/registries.yaml"
	tokenFile      = ownDir + "/token"
	// keptPassword is for hosts whose /etc does not outlast a boot.
	keptPassword = ownDir + "/node-password"
	// joinPassword is reused when a join is retried, as the cluster keeps the first password that it receives.
	joinPassword = ownDir + "/join-password"
	// rotationFile has the old token and the new one, while it is unknown which opens the datastore.
	rotationFile = ownDir + "/rotation"
	// servedFile is there once the datastore has served.
	servedFile = ownDir + "/served"
	// keptAgentDir has copies of an agent's credentials.
	keptAgentDir = ownDir + "/agent"
)

const program = "k3s"

// proxy lets an agent, which takes only one server URL, use a list of servers on disk. k3s uses the
// port below it.
const proxy distro.Proxy = 6445

// Driver implements [distro.Driver].
type Driver struct{}

// Folders implements [distro.Driver].
func (Driver) Folders() distro.Folders {
	return distro.Folders{
		Runtime: state.Folders{Root: agentDir + "/containerd", State: runDir + "/containerd"},
		Network: podnet.Dirs{ConfDir: agentDir + "/etc/cni/net.d", BinDir: pluginDir},
	}
}

// UpgradeStages implements [distro.Driver]. All components are in one program.
func (Driver) UpgradeStages(config.Role) []state.UpgradeStage {
	return []state.UpgradeStage{upgrade.Prepare, upgrade.Whole, upgrade.Addons}
}

// UsesProxy implements [distro.Driver]. Only the agent process uses the proxy, and Release points it
// at a server instead.
func (Driver) UsesProxy(config.Config) bool { return false }

// ControlPlaneLabel implements [distro.Driver].
func (Driver) ControlPlaneLabel() string { return "true" }

// MayVote implements [distro.Driver]. k3s promotes its learners by itself.
func (d Driver) MayVote(join state.Operation) bool { return join.Began("start-" + d.Main()) }

// LearnerGone implements [distro.Driver]. k3s evicts a learner that is slow, and adds it again.
func (Driver) LearnerGone(remedy string) error {
	return health.Failing("the learner has been evicted, and has not joined again", "", remedy)
}

// StartsAfter implements [distro.Staggerer]. Servers go in the order of their names.
func (Driver) StartsAfter(node distro.Node) int {
	return max(0, slices.Index(slices.Sorted(maps.Keys(node.Cluster.Servers)), node.Config.Name))
}

// Traces implements [distro.Driver].
func (Driver) Traces(config.Config) (t distro.Traces) {
	for _, path := range []string{database, etcdDir, kubeletClient.cert()} {
		if host.Exists(path) {
			t.Node = append(t.Node, path)
		}
	}
	return t
}

// Images implements [distro.Driver]. k3s does not tell which images it needs, and
// its bundle has them all.
func (Driver) Images(_ context.Context, node distro.Node) (distro.Images, error) {
	images := distro.Images{Sandbox: "docker.io/rancher/mirrored-pause:3.6"}
	if !release.Older(node.Config.Version, "v1.34.0") {
		images.Datastore = ":3.6"
	}
	return images, nil
}

// Tools implements [distro.Driver]. k3s acts as the tool by whose name it is called. ctr is left
// out, as it would talk to k3s's containerd instead of the host's.
func (Driver) Tools(node distro.Node) map[string]string {
	k3s := node.Programs.K3s
	return map[string]string{program: k3s, "kubectl": k3s, "crictl": k3s, "host-local": current + "/bin/host-local"}
}

// Access implements [distro.Driver].
func (Driver) Access(node distro.Node) kube.Access {
	if !node.Config.Role.Votes() {
		return kube.Access{
			Pair: kubeletClient.cert(), Key: kubeletClient.key(), CA: agentServerCA.cert(), ClientCA: agentClientCA.cert(),
			Server: "https://" + proxy.Endpoint(node.Config),
		}
	}
	return kube.Access{Kubeconfig: adminConfig, CA: serverCA.cert(), ClientCA: clientCA.cert(), Server: "https://" + node.LocalAPI()}
}

// Reach implements [distro.Driver]. A server's clients use that server.
func (Driver) Reach(node distro.Node) error {
	if node.Config.Role.Votes() {
		return nil
	}
	return proxy.Reach(node)
}

// ControlPlanePods implements [distro.Driver]. k3s's control plane does not run in pods.
func (Driver) ControlPlanePods(distro.Node) []string { return nil }

// OutdatedPods implements [distro.Driver].
func (Driver) OutdatedPods(context.Context, distro.Node, distro.Running) ([]string, error) {
	return nil, nil
}

// Publish implements [distro.Driver]. k3s keeps no settings in the cluster.
func (Driver) Publish(context.Context, distro.Node, *kube.Connection) error { return nil }

// PublishAddons implements [distro.Driver]. k3s deploys its own at each start.
func (Driver) PublishAddons(context.Context, distro.Node, *kube.Connection) error { return nil }
