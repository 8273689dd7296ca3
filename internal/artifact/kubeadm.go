package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

func kubernetesProgram(name, version string) component {
	return component{
		name: name, version: version,
		url:      "https://dl.k8s.io/release/{version}/bin/linux/{arch}/" + name,
		checksum: name + ".sha256",
		local:    name,
		programs: []string{name},
	}
}

func kubernetesComponents(version string) []component {
	return []component{kubernetesProgram(kubeadm, version), kubernetesProgram(kubelet, version), kubernetesProgram(kubectl, version)}
}

// askLocalKubeadm settles the version and returns the required images.
func (d *draft) askLocalKubeadm(ctx context.Context) ([]string, error) {
	name := kubeadm
	if d.Arch != runtime.GOARCH {
		name += "." + runtime.GOARCH
	}
	program, err := newLocalProgram(filepath.Join(d.From, name), d.work)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the required images are unknown without %s, a kubeadm of the same version that runs on this machine", name)
	}
	if err != nil {
		return nil, err
	}
	k := localKubeadm{program}
	version, err := k.version(ctx)
	if err != nil {
		return nil, err
	}
	if err := d.settle(name, version); err != nil {
		return nil, err
	}
	return k.images(ctx, version, d.Config.Documents.Cluster)
}

func (d *draft) askDownloadedKubeadm(ctx context.Context) ([]string, error) {
	digests := d.Config.Artifacts.Digests
	if d.Arch != runtime.GOARCH {
		// The digest under "kubeadm" is that of the bundle's, which does not run here.
		digests = map[string]string{kubeadm: digests[kubeadm+"."+runtime.GOARCH]}
	}
	path, err := d.fetch(ctx, kubernetesProgram(kubeadm, d.Version), runtime.GOARCH, digests)
	if err != nil {
		return nil, err
	}
	return localKubeadm{localProgram{path, d.work}}.images(ctx, d.Version, d.Config.Documents.Cluster)
}

// localKubeadm is a kubeadm that runs on this machine.
type localKubeadm struct{ localProgram }

func (k localKubeadm) version(ctx context.Context) (string, error) {
	out, err := k.run(ctx, "version", "--output=short")
	if err != nil {
		return "", err
	}
	return ParseVersion(strings.TrimSpace(out))
}

// AnyNode follows a ClusterConfiguration for 'kubeadm config images list'. Without it, kubeadm describes
// this host as a node, and fails if its name is none that a Node can have.
const AnyNode = `
---
{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration",
"nodeRegistration": {"name": "any", "criSocket": "unix:///any"}, "localAPIEndpoint": {"advertiseAddress": "192.0.0.8"}}`

// images lists what a node of this version needs. The operator's
// ClusterConfiguration, if any, may move or retag each of them.
func (k localKubeadm) images(ctx context.Context, version string, cluster json.RawMessage) ([]string, error) {
	if cluster == nil {
		cluster = json.RawMessage(`{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration"}`)
	}
	file := filepath.Join(k.work, "cluster.json")
	if err := writeClusterConfiguration(file, cluster, version); err != nil {
		return nil, fmt.Errorf("pass the ClusterConfiguration to kubeadm: %w", err)
	}
	out, err := k.run(ctx, "config", "images", "list", "--config="+file)
	return strings.Fields(out), err
}

func writeClusterConfiguration(file string, cluster json.RawMessage, version string) error {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(cluster, &fields)
	if err != nil {
		return err
	}
	// Without a version, kubeadm asks the network for the newest.
	if fields["kubernetesVersion"], err = json.Marshal(version); err != nil {
		return err
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(data, AnyNode...), 0o600)
}
