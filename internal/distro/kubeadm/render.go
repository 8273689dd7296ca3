package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// scratchDir is in memory, so that keys which are never installed reach no disk.
const scratchDir = layout.RunDir + "/render"

// Validate implements [distro.Driver].
func (Driver) Validate(ctx context.Context, node distro.Node) error {
	for _, version := range slices.Compact([]string{node.Parts().Kubelet, node.Parts().ControlPlane}) {
		docs, err := newDocuments(node.As(version))
		if err != nil {
			return err
		}
		// Unlike the phases, this rejects fields that this version does not know.
		if _, err := kubeadm(ctx, node.As(version), docs.all(), "config", "validate"); err != nil {
			return err
		}
	}
	return nil
}

// Render implements [distro.Driver].
func (Driver) Render(ctx context.Context, node distro.Node) (distro.Files, error) {
	live := tree{}
	if node.Founded {
		live = readLive()
		live.takeKeyCopies()
	}
	maps.Copy(live, node.Keys)
	render := renderControlPlane
	if !node.Config.Role.Votes() {
		render = renderWorker
	}
	return render(ctx, node, live)
}

func renderControlPlane(ctx context.Context, node distro.Node, live tree) (tree, error) {
	inUse := node.Founded && host.Exists(etcdMemberDir(node.Config)) || node.Cluster.Learner
	roots, err := live.rootsOfTrust(inUse)
	if err != nil {
		return nil, err
	}
	parts := node.Parts()
	controlPlane := node.As(parts.ControlPlane)
	files, err := runPhases(ctx, roots, phase{"certs all", controlPlane}, phase{"kubeconfig all", controlPlane}, phase{"control-plane all", controlPlane},
		phase{"etcd local", datastoreNode(node, parts.Datastore)}, phase{"kubelet-start", node.As(parts.Kubelet)})
	if err != nil {
		return nil, err
	}
	if _, err := files.pair(apiServerPair).Verify(files[clusterCA.cert()]); err != nil {
		return nil, &problem.Problem{
			Code: distro.CodeAuthority, Severity: problem.Error,
			Message:  "the cluster's CA cannot issue a valid certificate",
			Evidence: err.Error(),
			Remedy:   "check the host's clock, and the dates of " + clusterCA.cert(),
		}
	}
	if own := encryptionFileOf(node); node.Keys[own] != nil && !host.Exists(own) {
		files[own] = node.Keys[own]
	}
	keep := files.keepCredentials
	if node.Renew {
		keep = files.handOverKubeletCert
	}
	return files, errors.Join(keep(live), files.addEncryption(node, live, inUse))
}

// phase is one of kubeadm's, for the release that its files belong to.
type phase struct {
	name string
	node distro.Node
}

// runPhases has kubeadm generate all files from the given CAs and keys. kubeadm runs chrooted in the
// scratch folder, so that the files refer to their real paths.
func runPhases(ctx context.Context, roots tree, phases ...phase) (files tree, err error) {
	const dir, configFile = scratchDir, "/kubeadm.yaml"
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	for path, data := range roots {
		if err := errors.Join(os.MkdirAll(filepath.Dir(dir+path), 0o700), os.WriteFile(dir+path, data, 0o600)); err != nil {
			return nil, err
		}
	}
	// kubeadm mounts those of the system's trust folders that it finds.
	for _, trust := range []string{"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"} {
		if host.Exists(trust) {
			if err := os.MkdirAll(dir+trust, 0o700); err != nil {
				return nil, err
			}
		}
	}
	for _, p := range phases {
		docs, err := documentsWith(p.node, memberDocument(p.node))
		if err := errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(dir+configFile, docs.all(), 0o600)); err != nil {
			return nil, err
		}
		args := append(strings.Fields("init phase "+p.name), "--rootfs="+dir, "--config="+configFile)
		if _, err := runKubeadm(ctx, p.node, nil, args...); err != nil {
			return nil, err
		}
	}

	files = tree{}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[strings.TrimPrefix(path, dir)], err = os.ReadFile(path)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read what kubeadm wrote: %w", err)
	}
	delete(files, configFile)
	return files, nil
}
