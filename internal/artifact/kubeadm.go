package artifact

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/durable"
)

const kubeadmTimeout = time.Minute

// localKubeadm is a kubeadm that runs on this machine.
type localKubeadm struct {
	path string
	work string // a folder for temporary files
}

// newLocalKubeadm copies a file that was downloaded by hand and is not executable.
func newLocalKubeadm(path, work string) (localKubeadm, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return localKubeadm{}, err
	}
	if _, err := exec.LookPath(path); err == nil {
		return localKubeadm{path, work}, nil
	}
	source, err := os.Open(path)
	if err != nil {
		return localKubeadm{}, err
	}
	defer source.Close()
	k := localKubeadm{filepath.Join(work, "kubeadm.local"), work}
	return k, durable.WriteFrom(k.path, source, 0o755)
}

func (k localKubeadm) version(ctx context.Context) (string, error) {
	out, err := k.run(ctx, "version", "--output=short")
	if err != nil {
		return "", err
	}
	return ParseVersion(strings.TrimSpace(out))
}

// images lists what a node of this version needs. The operator's
// ClusterConfiguration, if any, may move or retag each of them.
func (k localKubeadm) images(ctx context.Context, version string, cluster json.RawMessage) ([]string, error) {
	selector := "--kubernetes-version=" + version
	if cluster != nil {
		file := filepath.Join(k.work, "cluster.json")
		if err := writeClusterConfiguration(file, cluster, version); err != nil {
			return nil, fmt.Errorf("pass the ClusterConfiguration to kubeadm: %w", err)
		}
		selector = "--config=" + file
	}
	out, err := k.run(ctx, "config", "images", "list", selector)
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
	return os.WriteFile(file, data, 0o600)
}

func (k localKubeadm) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, kubeadmTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, k.path, args...)
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubeadm %s: %w: %.1000s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
