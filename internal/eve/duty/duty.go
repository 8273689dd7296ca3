// Package duty does the tasks that EVE expects of kube-init on the host. A duty is skipped if the
// system image lacks its program or archive.
package duty

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeDue is the problem of a duty that has not been done.
const CodeDue problem.Code = "eve-duty"

const (
	// often is the interval of checks that only read files, and that others wait for.
	often = 2 * time.Second
	// budget is generous, as most duties fall due at every boot.
	budget = 60
)

// The names of the repairs that need the whole node, and so are in package eve.
const (
	Invitation = "eve-invitation"
	Departed   = "eve-departed"
)

// Names lists the repairs that a node makes only on EVE.
func Names() []string {
	names := []string{Invitation, Departed}
	for _, c := range new(Duties).Checks() {
		names = append(names, c.Name)
	}
	return names
}

// Node is what the duties need of the node.
type Node interface {
	State() state.State
	Addons() addon.Statuses
	Kubeconfig(ctx context.Context, server string, debugUser bool) ([]byte, error)
}

// Duties are those of one daemon.
type Duties struct {
	node Node
	// ready reports whether the node is ready, so that its runtime and API can be used.
	ready func() bool
	warn  func(error)
	// The helpers have their own supervisor, so that a helper's exit does not count as a crash of the node.
	helpers *supervisor.Supervisor
	// copying keeps a kubeconfig from being copied just after it has been retired.
	copying sync.Mutex
}

// New returns the duties. They tell warn of failures that no check finds.
func New(node Node, ready func() bool, warn func(error)) *Duties {
	return &Duties{node: node, ready: ready, warn: warn, helpers: supervisor.New(supervisor.Options{
		RunDir: layout.RunDir + "/eve/children", LogDir: layout.LogDir, Systemd: service.Systemd(), OnError: warn,
		OnExit: func(exit supervisor.Exit) { warn(errors.New(exit.Name + " exited: " + exit.Status)) },
	})}
}

// Checks returns the duties that are done by repairs.
func (d *Duties) Checks() []upkeep.Check {
	checks := slices.Concat(d.helperChecks(), d.kubeconfigChecks(), d.multusChecks(),
		[]upkeep.Check{pluginCheck(""), d.bootImageCheck(), d.mounterCheck()})
	for i := range checks {
		checks[i].Budget = budget
	}
	return checks
}

// Close leaves the helpers running.
func (d *Duties) Close() { d.helpers.Close() }

// Release stops the helpers and removes the files that must not survive a reset.
func (d *Duties) Release(ctx context.Context) error {
	errs := []error{durable.Remove(adminCopy), durable.Remove(userCopy), durable.Remove(networkFile)}
	for _, helper := range d.helpers.All() {
		errs = append(errs, d.helpers.Stop(ctx, helper.Name))
	}
	return errors.Join(errs...)
}

func due(message string) *problem.Problem {
	return &problem.Problem{Code: CodeDue, Severity: problem.Error, Message: message, Remedy: "kubetend repairs this; 'kubetend events' shows the attempts"}
}

// runs reports whether the node is a member whose config asks for the add-on.
func (d *Duties) runs(name string) bool {
	node := d.node.State().Node
	return node.Stage == state.Member &&
		slices.ContainsFunc(node.Config.Addons, func(a config.Addon) bool { return a.Name == name && a.State != config.Absent })
}

// forAddon calls use with the runtime, if the node is ready and runs the add-on.
func (d *Duties) forAddon(name string, use func(*cri.Client) error) error {
	if !d.runs(name) || !d.ready() {
		return nil
	}
	client, err := cri.Dial(cri.Runtime(d.node.State().Node.Runtime))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

// running lists the running containers of one name.
func running(ctx context.Context, client *cri.Client, namespace, name string) ([]cri.Container, error) {
	all, err := client.Containers(ctx, namespace)
	return slices.DeleteFunc(all, func(c cri.Container) bool { return !c.Running || c.Name != name }), err
}
