// Package kubeadm drives stock Kubernetes. kubeadm renders certificates,
// kubeconfigs and manifests into a scratch folder, and the driver swaps them in
// durably: 'kubeadm init' as one step can be neither resumed nor undone.
package kubeadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeKubeadm is the problem of a phase that fails.
const CodeKubeadm problem.Code = "kubeadm-failed"

// Driver implements [distro.Driver].
type Driver struct{}

// Traces implements [distro.Driver]. An admin.conf or a CA alone is only a
// leftover: nothing runs from it.
func (Driver) Traces(cfg config.Config) distro.Traces {
	var t distro.Traces
	t.Node = slices.DeleteFunc([]string{etcdMemberDir(cfg), kubeletConf}, func(path string) bool { return !host.Exists(path) })
	// The pattern is valid, and kubelet runs nothing from a folder that cannot be read.
	manifests, _ := filepath.Glob(manifestDir + "/[^.]*")
	for _, path := range manifests {
		if slices.ContainsFunc(staticPods(), func(p staticPod) bool { return p.manifest() == path }) {
			t.ControlPlane = append(t.ControlPlane, path)
		} else {
			t.Own = append(t.Own, path)
		}
	}
	return t
}

// ControlPlanePods implements [distro.Driver].
func (Driver) ControlPlanePods(node distro.Node) []string {
	var names []string
	for _, pod := range staticPods() {
		names = append(names, pod.name+"-"+node.Config.Name)
	}
	return names
}

// Tools implements [distro.Driver].
func (Driver) Tools(node distro.Node) map[string]string {
	return map[string]string{"kubeadm": node.Programs.Kubeadm, "kubectl": node.Programs.Kubectl, "kubelet": node.Programs.Kubelet}
}

// Folders implements [distro.Driver].
func (Driver) Folders() distro.Folders { return distro.Folders{} }

// UpgradeStages implements [distro.Driver].
func (Driver) UpgradeStages(role config.Role) []state.UpgradeStage {
	if !role.Votes() {
		return []state.UpgradeStage{upgrade.Prepare, upgrade.Kubelet}
	}
	return []state.UpgradeStage{upgrade.Prepare, upgrade.Datastore, upgrade.ControlPlane, upgrade.Kubelet, upgrade.Addons}
}

// UsesProxy implements [distro.Driver].
func (Driver) UsesProxy(cfg config.Config) bool { return cfg.API.Endpoint == "" }

// ControlPlaneLabel implements [distro.Driver].
func (Driver) ControlPlaneLabel() string { return "" }

// MayVote implements [distro.Driver].
func (Driver) MayVote(join state.Operation) bool { return join.Began(state.StepPromote) }

// LearnerGone implements [distro.Driver]. An etcd that has been removed never comes back.
func (Driver) LearnerGone(remedy string) error {
	return health.CrashLoop("etcd", "its member has been removed", "", remedy)
}

// Flush implements [distro.Driver]. The API serves, so the keys are known to work and are copied now.
func (Driver) Flush(distro.Node) error {
	err := readLive().keepKeyCopies()
	// A full disk must not keep the node from being ready. The disk check reports it, and the next start retries.
	if errors.Is(err, syscall.ENOSPC) {
		err = nil
	}
	if !host.Exists(kubeletServerPair.cert()) || !host.Exists(kubeletServerPair.key()) {
		return err
	}
	return errors.Join(err, durable.SyncFile(kubeletServerPair.cert()), durable.SyncFile(kubeletServerPair.key()), durable.SyncDir(kubeletPKI))
}

// kubeadmTimeout bounds one phase. The slowest make keys on a small board.
const kubeadmTimeout = 5 * time.Minute

// kubeadm runs kubeadm with the given config and returns its output.
func kubeadm(ctx context.Context, node distro.Node, documents []byte, args ...string) (string, error) {
	return runKubeadm(ctx, node, bytes.NewReader(documents), append(args, "--config=/dev/stdin")...)
}

func runKubeadm(ctx context.Context, node distro.Node, stdin io.Reader, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, kubeadmTimeout)
	defer cancel()
	cmd := command.New(ctx, node.Programs.Kubeadm, args...)
	// kubeadm copies any proxy variables into the pods that it makes, and
	// without a PATH it cannot reach for the host's systemctl.
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", &problem.Problem{
			Code: CodeKubeadm, Severity: problem.Error,
			Message:  fmt.Sprintf("'kubeadm %s' failed: %v", subcommand(args), err),
			Evidence: logfile.Excerpt(stderr.String()),
			Remedy:   "if it names a setting, correct that in " + layout.ConfigFile,
		}
	}
	return stdout.String(), nil
}

// subcommand returns the words of a command line up to its first flag.
func subcommand(args []string) string {
	words, _, _ := strings.Cut(strings.Join(args, " "), " --")
	return words
}
