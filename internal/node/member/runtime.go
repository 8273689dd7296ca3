package member

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeCgroupDriver is the problem of a runtime that needs systemd on a host without it.
const CodeCgroupDriver problem.Code = "cgroup-driver"

// runtimes has a client for each runtime that has been dialled.
type runtimes struct {
	mu      sync.Mutex
	clients map[state.Runtime]CRI
}

func (r *runtimes) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, client := range r.clients {
		client.Close()
	}
}

// Dial returns a client that stays open for as long as the node does.
func (d *Deps) Dial(runtime state.Runtime) (CRI, error) {
	r := &d.runtimes
	r.mu.Lock()
	defer r.mu.Unlock()
	if client := r.clients[runtime]; client != nil {
		return client, nil
	}
	client, err := d.Runtimes.Dial(cri.Runtime(runtime))
	if err != nil {
		return nil, err
	}
	if r.clients == nil {
		r.clients = map[state.Runtime]CRI{}
	}
	r.clients[runtime] = client
	return client, nil
}

// ChooseRuntime sets Runtime and CRI. Once the host is claimed, it always uses the runtime that was chosen then.
func (m *Member) ChooseRuntime(ctx context.Context) (err error) {
	if node := m.Store.Get().Node; node.Stage != state.Untouched {
		m.Runtime = cri.Runtime(node.Runtime)
	} else if m.Node.Config.EVE.Enabled && m.Node.Config.Runtime.Endpoint == "" {
		m.Runtime = cri.Share(m.SharedRuntime)
	} else if m.Node.Config.Runtime.IsEmbedded() {
		m.Runtime = m.Runtimes.Embed(m.Driver.Folders().Runtime)
	} else if m.Runtime, err = m.Runtimes.Choose(ctx, m.Node.Config.Runtime); err != nil {
		return err
	}
	m.Node.RuntimeEndpoint = m.Runtime.Endpoint
	m.CRI, err = m.Dial(state.Runtime(m.Runtime))
	return err
}

// FollowRuntime gives kubelet the cgroup driver of a runtime that kubetend does not configure.
func (m *Member) FollowRuntime(ctx context.Context) error {
	if m.Runtime.Managed || m.Runtime.Embedded() {
		return nil
	}
	driver, err := m.CRI.CgroupDriver(ctx)
	if driver == "systemd" && !m.Node.Facts.Systemd {
		return &problem.Problem{
			Code: CodeCgroupDriver, Severity: problem.Error,
			Message: fmt.Sprintf("the host's %s leaves cgroups to systemd, which does not run", m.Runtime.Kind),
			Remedy:  "set SystemdCgroup = false for containerd, or cgroup_manager = \"cgroupfs\" for CRI-O, and restart it",
		}
	}
	m.Node.Facts.CgroupDriver = cmp.Or(driver, m.Node.Facts.CgroupDriver)
	return err
}

// SplitTag splits an image name into its repository and its tag.
func SplitTag(image string) (repository, tag string) {
	i := strings.LastIndex(image, ":")
	return image[:max(i, 0)], image[i+1:]
}
