package k3s

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
)

// Adopt implements [distro.Adopter]. k3s's config files can be moved aside: k3s reads them only at
// start, and kubetend's config has all their settings.
func (Driver) Adopt(_ context.Context, node distro.Node, _ *kube.Connection, aside string) error {
	if !host.Exists(filepath.Join(aside, dropInDir)) {
		if err := errors.Join(durable.MkdirAll(dropInDir, 0o755), distro.SetAside([]string{mainConfig}, aside)); err != nil {
			return err
		}
		if err := distro.SetAside([]string{dropInDir}, aside); err != nil {
			return err
		}
	}
	// The folder that is in use must not be unpacked again.
	if err := errors.Join(durable.SyncFS(dataDir), durable.Symlink(resolve(current), receiptOf(node))); err != nil {
		return err
	}
	return files{}.Install(node)
}

// Disown implements [distro.Adopter].
func (Driver) Disown(aside string) error {
	if host.Exists(filepath.Join(aside, dropInDir)) {
		if err := errors.Join(durable.Remove(ownDropIn), durable.Remove(overrideDropIn), durable.RemoveIfEmpty(dropInDir)); err != nil {
			return err
		}
	}
	return distro.PutBack([]string{mainConfig, dropInDir}, aside)
}

// Release implements [distro.Adopter]. The files hold all settings, so k3s needs no flags.
func (d Driver) Release(node distro.Node) (service.Stock, []string, error) {
	spec, _, errSpec := d.Processes(node)
	stock := service.Stock{Name: program, Verb: spec.Args[0], Unit: "k3s.service", Path: spec.Path, Args: spec.Args, Words: spec.Args[0], Env: spec.Env}
	s := settingsOf(node)
	s.Labels = nil
	if !node.Config.Role.Votes() {
		stock.Unit = "k3s-agent.service"
		// From there, k3s learns of the other servers by itself.
		if peers := node.PeerAPIs(); node.Config.API.Endpoint == "" && peers != nil {
			s.Server = "https://" + cmp.Or(distro.Listening(context.Background(), peers), peers[0])
		}
	}
	own, err := yaml.Marshal(s)
	if err := errors.Join(errSpec, err); err != nil {
		return stock, nil, err
	}
	return stock, []string{ownDropIn}, durable.WriteFile(ownDropIn, own, 0o600)
}
