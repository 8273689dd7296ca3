package daemon

import (
	"fmt"
	"slices"

	"github.com/kubetend/kubetend/internal/addon/longhorn"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/distro/k3s"
	"github.com/kubetend/kubetend/internal/distro/kubeadm"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/linux"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// This file puts a node together from the real host, both drivers and the extensions.

// Observer is told what happens on a node. Any function may be nil.
type Observer struct {
	Event func(event.Event)
	// Crash is called when a child exits unexpectedly.
	Crash func()
	// Change is called when the node's desired state changes for a reason other than its config.
	Change func()
}

// Drivers returns the driver of each distribution.
func Drivers() distro.Drivers {
	return distro.Drivers{config.Kubeadm: kubeadm.Driver{}, config.K3s: k3s.Driver{}}
}

// Open reads this host's state. It changes nothing.
func Open(observer Observer) (*member.Deps, error) {
	deps, err := Assemble(observer, Drivers(), linux.Platform)
	if err != nil {
		return nil, err
	}
	deps.Loader, deps.Addons, deps.Volumes = Loader(), deps.NewAddons(), longhorn.Replicas{}
	deps.SharedRuntime = state.Folders{Root: overlay.RuntimeRoot, State: overlay.RuntimeState}
	return deps, nil
}

// Assemble puts a node together on a platform, without its add-ons and the extensions.
func Assemble(observer Observer, drivers distro.Drivers, platform func(member.Observer) member.Platform) (_ *member.Deps, err error) {
	board := status.New(observer.Event, observer.Change)
	deps := &member.Deps{Status: board, Drivers: drivers, Platform: platform(member.Observer{
		Warn:    board.Warn,
		Deleted: func(message string) { board.Publish(event.Event{Type: event.Deleted, Message: message}) },
		Exited: func(exit supervisor.Exit) {
			board.Publish(event.Event{Type: event.ChildExited, Message: fmt.Sprintf("%s exited: %s", exit.Name, exit.Status)})
			if observer.Crash != nil {
				observer.Crash()
			}
		},
	})}
	if deps.Store, err = state.OpenOn(deps.Disk); err != nil {
		deps.Close()
		return nil, err
	}
	return deps, nil
}

// OpenAdmin is Open for a command that may run while a daemon does. The caller must close the result.
func OpenAdmin(publish func(event.Event)) (*admin.Admin, error) {
	deps, err := Open(Observer{Event: publish})
	if err != nil {
		return nil, err
	}
	return &admin.Admin{Env: ops.NewEnv(deps)}, nil
}

// SecretFiles lists the files with secrets, other than the config and the state.
// It covers all distributions, because the state, which names the one in use, may be damaged.
func SecretFiles() []string {
	return slices.Concat(kubeadm.SecretFiles(), k3s.SecretFiles(), []string{overlay.RecordFile})
}

// StaticPodsOf lists the manifests on a node with that config.
func StaticPodsOf(cfg config.Config) distro.StaticPods {
	return Drivers().Of(cfg).Traces(cfg).StaticPods
}

// CertificatesOf lists where a node in that state uses certificates.
func CertificatesOf(st state.State) []pki.Use {
	if !st.Node.HasCluster() {
		return nil
	}
	return Drivers().Of(st.Node.Config).Certificates(member.NodeOf(st.Life))
}
