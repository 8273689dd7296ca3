package k3s

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

// Main implements [distro.Driver].
func (Driver) Main() string { return program }

// Processes implements [distro.Driver].
func (Driver) Processes(node distro.Node) (spec supervisor.Spec, helpers []supervisor.Spec, err error) {
	direct := []string{node.Config.Name}
	for _, address := range node.Addresses {
		direct = append(direct, address.String())
	}
	spec = supervisor.Spec{
		Name: program, Path: node.Programs.K3s, Args: []string{"server"},
		Env:   append(distro.Environment(), node.Config.ProxyEnv(append(direct, peerHosts(node)...)...)...),
		Spare: []string{"containerd-shim*"},
		// k3s waits 5 seconds between stopping its datastore and its other components.
		StopTimeout: 20 * time.Second,
		Clear:       func() error { return errors.Join(prepareStart(node.Config), writeReservation(node.Reserved)) },
	}
	for _, port := range ports(node) {
		spec.Ports = append(spec.Ports, port.Number)
	}
	if !node.Config.Role.Votes() {
		spec.Args = []string{"agent"}
		helpers, err = proxy.Spec()
	}
	return spec, helpers, err
}

func peerHosts(node distro.Node) (hosts []string) {
	for _, address := range node.PeerAPIs() {
		if host, _, err := net.SplitHostPort(address); err == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// prepareStart runs before each start, also after a crash. It reads the settings from disk, as they may
// have changed since the process first started.
func prepareStart(cfg config.Config) error {
	s, sound := installed()
	if !sound {
		return fmt.Errorf("%s is damaged, and k3s would come up as another node", ownDropIn)
	}
	errs := []error{scrub()}
	if !cfg.Role.Votes() {
		errs = append(errs, restoreAgentCredentials())
	} else if err := checkData(s.Datastore == "", s.Server == "" && host.Exists(servedFile)); err != nil {
		return err
	}
	if s.ClusterInit {
		errs = append(errs, keepFoldersFilled())
	}
	if cfg.Network.CNI == config.CNIFlannel {
		errs = append(errs, podnet.RemoveFlannelLinks())
	}
	return errors.Join(append(errs, tryOtherToken())...)
}

// writeReservation gives kubelet the flags that none of the operator's files has a say in.
func writeReservation(reserved distro.Reservation) error {
	var own strings.Builder
	for path, values := range readConfigs(mainConfig) {
		if path != reservedDropIn {
			fmt.Fprintln(&own, values["kubelet-arg"], values["kubelet-arg+"])
		}
	}
	configs, _ := filepath.Glob(agentDir + "/etc/kubelet.conf.d/*.conf") // The pattern is valid.
	// k3s copies there the file that a flag names, but only once it starts.
	for _, match := range regexp.MustCompile(`config=(/[^\s\]]+)`).FindAllStringSubmatch(own.String(), -1) {
		configs = append(configs, match[1])
	}
	for _, path := range configs {
		if filepath.Base(path) != "00-k3s-defaults.conf" {
			own.WriteString(read(path))
		}
	}
	args := flags(config.Component{Args: reserved.Flags(own.String())})
	if args == nil {
		return durable.Remove(reservedDropIn)
	}
	data, err := yaml.Marshal(map[string][]string{"kubelet-arg+": args})
	if err != nil || durable.Holds(reservedDropIn, data, 0o600) {
		return err
	}
	return durable.WriteFile(reservedDropIn, data, 0o600)
}

// keepFoldersFilled makes k3s restore missing keys from etcd. Up to v1.34.3, k3s generates new keys
// instead if one of these folders is empty.
func keepFoldersFilled() (err error) {
	for _, dir := range []string{credDir, tlsDir, tlsDir + "/etcd"} {
		err = errors.Join(err, durable.MkdirAll(dir, 0o700), durable.WriteFile(dir+"/.kubetend", []byte("This keeps the folder from being empty.\n"), 0o600))
	}
	return err
}

// Flush implements [distro.Driver].
func (Driver) Flush(node distro.Node) error {
	// The programs are known to work. A full disk must not keep the node from being ready.
	_ = listUnpacked(node)
	if !node.Config.Role.Votes() {
		return keepAgentCredentials()
	}
	if err := durable.SyncFS(serverDir); err != nil {
		return err
	}
	return errors.Join(durable.WriteFile(servedFile, nil, 0o600), settleToken())
}

// scrub removes files that k3s writes without syncing and that a power cut has left empty. k3s
// recreates them, and takes its keys from the datastore.
func scrub() error {
	agents, err := filepath.Glob(agentDir + "/*.*")
	errs := []error{err}
	for _, path := range emptyFiles(append(agents, tlsDir, credDir, serverToken, adminConfig, memberNameFile)...) {
		errs = append(errs, durable.Remove(path))
	}
	return errors.Join(errs...)
}

// emptyFiles lists the empty files at or below the paths. It ignores read errors, which k3s reports.
func emptyFiles(paths ...string) (empty []string) {
	for _, root := range paths {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			// dynamic-cert-regenerate is a marker, and always empty.
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 && info.Name() != "dynamic-cert-regenerate" {
				empty = append(empty, path)
			}
			return nil
		})
	}
	return empty
}

// ports lists kubelet's port, plus an agent's load balancer, or a server's API, inner API server and etcd.
func ports(node distro.Node) (list []distro.Port) {
	cfg := node.Config
	numbers := []int{portOf(cfg.Components.Kubelet, "port", 10250)}
	switch {
	case !cfg.Role.Votes():
		numbers = append(numbers, int(proxy)-1)
	case node.Cluster.Replicated:
		numbers = append(numbers, cfg.API.Port, cfg.API.Port+1, etcdClientPort, etcdPeerPort)
	default:
		numbers = append(numbers, cfg.API.Port, cfg.API.Port+1)
	}
	for _, number := range numbers {
		list = append(list, distro.Port{Number: number, Component: program})
	}
	return list
}

// portOf reads a port flag. It ignores a value that is not a number, which the component rejects.
func portOf(c config.Component, flag string, usual int) int {
	if port, err := strconv.Atoi(c.Args[flag]); err == nil {
		return port
	}
	return usual
}

// Ports implements [distro.Driver].
func (Driver) Ports(_ context.Context, node distro.Node, running distro.Running) (list []distro.Port) {
	if !running.Child(program).Running {
		list = ports(node)
	}
	if !node.Config.Role.Votes() && !running.Child(distro.ProxyName).Running {
		list = append(list, distro.Port{Number: int(proxy), Component: distro.ProxyName})
	}
	return list
}

// PeerPorts implements [distro.Driver].
func (Driver) PeerPorts(node distro.Node) []int {
	kubelet := portOf(node.Config.Components.Kubelet, "port", 10250)
	if !node.Config.Role.Votes() {
		return []int{kubelet}
	}
	return []int{kubelet, node.Config.API.Port, etcdClientPort, etcdPeerPort}
}

// Deaths implements [distro.Driver]. When k3s fails, its datastore may be why.
func (Driver) Deaths(_ context.Context, _ distro.Node, running distro.Running) (map[string]string, error) {
	if child := running.Child(program); child.QuickExits > 0 {
		return map[string]string{distro.Datastore: child.LastOutput}, nil
	}
	return nil, nil
}
