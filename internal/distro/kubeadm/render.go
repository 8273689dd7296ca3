package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/problem"
)

// scratchDir is in memory, so that keys which are never installed reach no disk.
const scratchDir = layout.RunDir + "/render"

// Render implements [distro.Driver].
func (Driver) Render(ctx context.Context, site distro.Site) (distro.Files, error) {
	docs, err := newDocuments(site)
	if err != nil {
		return nil, err
	}
	live := tree{}
	if site.Founded {
		live = readLive()
	}
	maps.Copy(live, site.Keys)
	// Unlike the phases, this rejects fields that this version does not know.
	if _, err := kubeadm(ctx, site, docs.all(), "config", "validate"); err != nil {
		return nil, err
	}
	render := renderControlPlane
	if !site.Config.Role.Votes() {
		render = renderWorker
	}
	return render(ctx, site, docs, live)
}

func renderControlPlane(ctx context.Context, site distro.Site, docs documents, live tree) (tree, error) {
	inUse := site.Founded && exists(etcdMemberDir(site.Config)) || site.Cluster.Learner
	roots, err := live.rootsOfTrust(inUse)
	if err != nil {
		return nil, err
	}
	files, err := runPhases(ctx, site, docs, roots, "certs all", "kubeconfig all", "etcd local", "control-plane all", "kubelet-start")
	if err != nil {
		return nil, err
	}
	if _, err := files.pair(apiServerPair).Verify(files[clusterCA.cert()]); err != nil {
		return nil, &problem.Problem{
			Code: CodeAuthority, Severity: problem.Error,
			Message:  "the cluster's CA cannot issue a valid certificate",
			Evidence: err.Error(),
			Remedy:   "check the host's clock, and the dates of " + clusterCA.cert(),
		}
	}
	return files, errors.Join(files.keepCredentials(live), files.addEncryption(site, live, inUse))
}

// runPhases lets kubeadm write all files anew, under the given roots of trust.
// It changes root into the scratch folder, so that the files name their real places.
func runPhases(ctx context.Context, site distro.Site, docs documents, roots tree, phases ...string) (files tree, err error) {
	const dir, configFile = scratchDir, "/kubeadm.yaml"
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	roots[configFile] = docs.all()
	for path, data := range roots {
		if err := errors.Join(os.MkdirAll(filepath.Dir(dir+path), 0o700), os.WriteFile(dir+path, data, 0o600)); err != nil {
			return nil, err
		}
	}
	// kubeadm mounts those of the system's trust folders that it finds.
	for _, trust := range []string{"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"} {
		if exists(trust) {
			if err := os.MkdirAll(dir+trust, 0o700); err != nil {
				return nil, err
			}
		}
	}
	for _, phase := range phases {
		args := append(strings.Fields("init phase "+phase), "--rootfs="+dir, "--config="+configFile)
		if _, err := runKubeadm(ctx, site, nil, args...); err != nil {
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
