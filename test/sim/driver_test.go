package sim

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/distro/k3s"
	"github.com/kubetend/kubetend/internal/distro/kubeadm"
	"github.com/kubetend/kubetend/internal/state"
)

// The files of the simulated distributions. Both use the same.
const (
	driverDir    = "/etc/kubernetes"
	caFile       = driverDir + "/ca.crt"
	caKeyFile    = driverDir + "/ca.key"
	identityFile = driverDir + "/identity"
	kubeletFile  = driverDir + "/kubelet"
	// backendsFile outlasts a release.
	backendsFile = driverDir + "/backends"

	kubeletName  = "kubelet"
	k3sName      = "k3s"
	kubeletPort  = 10250
	proxyAddress = "127.0.0.1:6445"
)

func manifestOf(pod string) string { return driverDir + "/manifests/" + pod }

// manifest has the settings of a component.
type manifest struct {
	CA, Instance, Version string
	Args                  []string
	// These are for the datastore.
	Etcd                                 string
	Name, URL, PeerURL                   string
	Replicated, MayFound, PromotesItself bool
	// These are for kubelet.
	K3s, Votes bool
	// Encrypts is for the API server.
	Encrypts bool
}

func (m manifest) self() peer { return peer{name: m.Name, url: m.URL, peerURL: m.PeerURL} }

// driver is what the simulated distributions have in common.
type driver struct {
	*process
	k3s bool
}

// kubeadmDriver runs the control plane in static pods, and k3sDriver all within one process.
type (
	kubeadmDriver struct{ driver }
	k3sDriver     struct{ driver }
)

func (p *process) drivers() distro.Drivers {
	return distro.Drivers{config.Kubeadm: kubeadmDriver{driver{p, false}}, config.K3s: k3sDriver{driver{p, true}}}
}

// real has the answers that need no host.
func (d driver) real() distro.Driver {
	if d.k3s {
		return k3s.Driver{}
	}
	return kubeadm.Driver{}
}

func (d driver) Main() string                                     { return d.real().Main() }
func (d driver) Folders() distro.Folders                          { return d.real().Folders() }
func (d driver) UpgradeStages(r config.Role) []state.UpgradeStage { return d.real().UpgradeStages(r) }
func (d driver) UsesProxy(cfg config.Config) bool                 { return d.real().UsesProxy(cfg) }
func (d driver) ControlPlaneLabel() string                        { return d.real().ControlPlaneLabel() }
func (d driver) MayVote(join state.Operation) bool                { return d.real().MayVote(join) }
func (d driver) LearnerGone(remedy string) error                  { return d.real().LearnerGone(remedy) }
func (k3sDriver) StartsAfter(node distro.Node) int                { return k3s.Driver{}.StartsAfter(node) }

func (driver) Ports(context.Context, distro.Node, distro.Running) []distro.Port { return nil }
func (driver) PeerPorts(distro.Node) []int                                      { return []int{kubeletPort} }
func (driver) Tools(distro.Node) map[string]string                              { return nil }
func (driver) Certificates(distro.Node) []pki.Use                               { return nil }
func (driver) Validate(context.Context, distro.Node) error                      { return nil }
func (driver) Flush(distro.Node) error                                          { return nil }

func (driver) Images(_ context.Context, node distro.Node) (distro.Images, error) {
	return distro.Images{Datastore: "etcd:" + etcdOf(node.Parts().Datastore)}, nil
}

func (d driver) Publish(context.Context, distro.Node, *kube.Connection) error {
	return d.touch("publish the config")
}

func (d driver) PublishAddons(context.Context, distro.Node, *kube.Connection) error {
	return d.touch("publish the add-ons")
}

func (d driver) existing(paths ...string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return !d.files().Exists(path) })
}

func (d driver) Traces(config.Config) (t distro.Traces) {
	text, _ := d.files().ReadFile(kubeletFile) // Without it, the data is either distribution's.
	if settings, known := decode[manifest](text); !known || settings.K3s == d.k3s {
		t.Node, t.ControlPlane = d.existing(memberDir, sqliteFile, identityFile), d.existing(manifestOf(etcdPod), manifestOf(apiPod))
	}
	return t
}

func (d driver) Keys() (distro.Keys, error) {
	ca, errCA := d.files().ReadFile(caFile)
	key, errKey := d.files().ReadFile(caKeyFile)
	return distro.Keys{caFile: ca, caKeyFile: key}, errors.Join(errCA, errKey)
}

func (d driver) Enroll(ctx context.Context, node distro.Node, t token.Token, api *kube.Connection) (distro.Keys, error) {
	switch {
	case t.Kind == token.Founder:
		return distro.Keys{caFile: t.CAPEM(), caKeyFile: t.CAKeyPEM()}, nil
	case node.Config.Role.Votes():
		return cluster.Keys(ctx, api, t.Grant)
	}
	return distro.Keys{caFile: t.CAPEM()}, d.touch("have a certificate signed")
}

// keysFor returns those that the node has been given, else its own, else new ones.
func (d driver) keysFor(node distro.Node) (distro.Keys, error) {
	if node.Keys[caFile] != nil {
		return node.Keys, nil
	}
	own, err := d.Keys()
	switch {
	case node.Founded && (err == nil || !node.Config.Role.Votes() && own[caFile] != nil):
		return own, nil
	case node.Founded && !node.Config.Role.Votes():
		return nil, distro.CredentialsLost(caFile, err)
	case node.Founded && len(d.existing(memberDir, sqliteFile)) > 0:
		return nil, &problem.Problem{Code: distro.CodeAuthority, Severity: problem.Error, Message: "the cluster's CA is damaged", Evidence: err.Error()}
	}
	_, key, err := ed25519.GenerateKey(nil)
	ca := must(cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes"}, must(key, err)))
	return distro.Keys{caFile: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}), caKeyFile: key}, nil
}

// rendered implements [distro.Files].
type rendered struct {
	driver
	keys distro.Keys
}

func (d driver) Render(_ context.Context, node distro.Node) (distro.Files, error) {
	keys, err := d.keysFor(node)
	return rendered{d, keys}, cmp.Or(err, d.touch("render"))
}

func flags(c config.Component) (args []string) {
	for _, name := range slices.Sorted(maps.Keys(c.Args)) {
		args = append(args, fmt.Sprintf("--%s=%s", name, c.Args[name]))
	}
	return args
}

type namedFile struct {
	path string
	data []byte
}

// list returns what a node has, with the keys first.
func (r rendered) list(node distro.Node) []namedFile {
	cfg, parts, ca := node.Config, node.Parts(), string(r.keys[caFile])
	votes, replicated, member := cfg.Role.Votes(), r.replicated(node), memberOf(node)
	list := []namedFile{
		{caFile, r.keys[caFile]},
		{identityFile, encode(identity{CA: ca, Admin: votes, Node: cfg.Name})},
		{kubeletFile, encode(manifest{Instance: node.Cluster.Instance, Version: cfg.Version, Args: flags(cfg.Components.Kubelet), K3s: r.k3s, Votes: votes})},
	}
	if !votes {
		return list
	}
	return slices.Concat([]namedFile{{caKeyFile, r.keys[caKeyFile]}}, list, []namedFile{
		{manifestOf(etcdPod), encode(manifest{
			CA: ca, Etcd: etcdOf(parts.Datastore), Name: member.name, URL: member.url, PeerURL: member.peerURL,
			Replicated: replicated, MayFound: r.k3s && node.Cluster.Peers == nil && !node.Cluster.Learner, PromotesItself: r.k3s,
		})},
		{manifestOf(apiPod), encode(manifest{CA: ca, Version: parts.ControlPlane, Args: flags(cfg.Components.APIServer), Encrypts: cfg.Secrets.EncryptAtRest})},
	})
}

func (r rendered) Install(node distro.Node) error {
	for _, f := range r.list(node) {
		if err := r.files().WriteFile(f.path, f.data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Swap implements [distro.Swapper].
func (r rendered) Swap(_ context.Context, node distro.Node, _ distro.Running) error {
	r.locked(r.checkLockHeld)
	return r.Install(node)
}

func (d driver) CheckData(node distro.Node, member bool) error {
	if data := databaseOf(d.replicated(node)); member && node.Config.Role.Votes() && !node.Cluster.Learner && !d.files().Exists(data) {
		return &problem.Problem{Code: distro.CodeDatastoreMissing, Severity: problem.Error, Message: "the data is gone from " + data}
	}
	return nil
}

func (d driver) Damaged(node distro.Node, member bool) (damaged []string, err error) {
	if err := d.CheckData(node, member); err != nil {
		return nil, err
	}
	paths := []string{caFile, identityFile, kubeletFile}
	if node.Config.Role.Votes() {
		paths = append(paths, caKeyFile, manifestOf(etcdPod), manifestOf(apiPod))
	}
	for _, path := range paths {
		if info, err := d.files().Stat(path); err != nil || info.Size() == 0 {
			damaged = append(damaged, path)
		}
	}
	return damaged, nil
}

func clusterFiles() []string {
	return []string{manifestOf(etcdPod), manifestOf(apiPod), memberDir, sqliteFile, caKeyFile, caFile, identityFile, kubeletFile}
}

func (d driver) SetAside(_ distro.Node, dir string) error {
	return storage{d.process}.SetAside(clusterFiles(), dir)
}

func (d driver) PutBack(_ distro.Node, dir string) error {
	for _, path := range clusterFiles() {
		if !d.files().Exists(path) {
			if err := (storage{d.process}).Move(filepath.Join(dir, path), path); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d driver) Remove(context.Context, distro.Node) error { return d.files().Remove(backendsFile) }

// Services leaves the pod network out of the simulation.
func (driver) Services(context.Context, distro.Node, kube.Connections) distro.Services {
	return distro.Services{NoProxy: true, NoDNS: true}
}
