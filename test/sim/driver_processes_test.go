package sim

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

func (d driver) Processes(node distro.Node) (main supervisor.Spec, helpers []supervisor.Spec, err error) {
	text, _ := d.files().ReadFile(kubeletFile) // Without it, the process exits.
	settings, sound := decode[manifest](text)
	if !sound {
		settings.Args = []string{brokenArg}
	}
	return supervisor.Spec{Name: d.Main(), Path: node.Programs.Kubelet, Args: settings.Args, Ports: []int{kubeletPort}}, nil, nil
}

// ownFile marks a node of kubetend's, as the real drivers' files in its folder do.
const ownFile = layout.StateDir + "/own"

// Recognize implements [distro.Recognizer].
func (d driver) Recognize() (id distro.Identity, ours bool) {
	d.locked(func() {
		who, _ := decode[identity](d.host.disk.read(identityFile))
		api, _ := decode[manifest](d.host.disk.read(manifestOf(apiPod)))
		id = distro.Identity{Name: who.Node, Votes: who.Admin, ControlPlane: api.Version, Replicated: d.k3s && d.host.disk.exists(memberDir)}
		id.Servers, _ = decode[[]string](d.host.disk.read(backendsFile))
		ours = who.Node != "" && d.host.disk.exists(ownFile)
	})
	return id, ours
}

func (d driver) Reach(node distro.Node) error {
	if !d.files().Exists(ownFile) {
		if err := d.files().WriteFile(ownFile, nil, 0o600); err != nil {
			return err
		}
	}
	backends := node.PeerAPIs()
	if node.Config.Role.Votes() {
		backends = append([]string{node.LocalAPI()}, backends...)
	}
	if data := encode(backends); !d.files().Holds(backendsFile, data, 0o600) {
		return d.files().WriteFile(backendsFile, data, 0o600)
	}
	return nil
}

func (driver) Access(node distro.Node) kube.Access {
	access := kube.Access{Pair: identityFile, CA: caFile, Server: "https://" + proxyAddress}
	if node.Config.Role.Votes() {
		access.Server = "https://" + node.LocalAPI()
	}
	return access
}

func (d driver) ControlPlanePods(distro.Node) []string {
	if d.k3s {
		return nil
	}
	return []string{etcdPod, apiPod}
}

func (d driver) OutdatedPods(context.Context, distro.Node, distro.Running) (names []string, err error) {
	err = d.observe(func() error {
		for name, pod := range d.host.pods {
			if !bytes.Equal(pod.text, d.host.disk.read(manifestOf(name))) {
				names = append(names, name)
			}
		}
		return nil
	})
	return names, err
}

func (d driver) Deaths(context.Context, distro.Node, distro.Running) (map[string]string, error) {
	deaths := map[string]string{}
	return deaths, d.observe(func() error {
		for name, pod := range d.host.pods {
			if pod.death != nil {
				deaths[name] = pod.death.Error()
			}
		}
		return nil
	})
}

func (d driver) Probes(node distro.Node, running distro.Running) (serving, rest []health.Probe) {
	serving = []health.Probe{{Name: d.Main(), Check: func(context.Context) error {
		main := running.Child(d.Main())
		if main.Running && time.Since(main.Since) < startUp {
			return health.Failing(d.Main()+" is not healthy", "", "")
		}
		return distro.ChildUp(main)
	}}}
	ready := func(ctx context.Context) error {
		api, err := running.Kube.Get(d.Access(node))
		if err != nil {
			return err
		}
		return health.Get(ctx, api.HTTP, api.URL+"/readyz")
	}
	if !node.Config.Role.Votes() {
		return append(serving, health.Probe{Name: distro.API, Check: ready}), nil
	}
	return append(serving,
		d.podProbe(etcdPod, func(context.Context) error {
			return d.observe(func() error {
				if !d.groupOf(d.host).quorum {
					return errors.New("it has no leader")
				}
				return nil
			})
		}),
		d.podProbe(apiPod, ready),
	), nil
}

// podProbe first makes sure that the pod that runs is that of the manifest.
func (d driver) podProbe(name string, ask func(context.Context) error) health.Probe {
	return health.Probe{Name: name, Check: func(ctx context.Context) error {
		err := d.observe(func() error {
			switch pod := d.host.pods[name]; {
			case pod == nil || !bytes.Equal(pod.text, d.host.disk.read(manifestOf(name))):
			case pod.deaths > 1:
				return health.CrashLoop(name, "exit status 1", pod.death.Error(), "")
			case pod.up():
				return nil
			}
			return health.Failing(name+" has not started", "", "")
		})
		if err != nil {
			return err
		}
		return ask(ctx)
	}}
}

// Examine implements [distro.Adopter].
func (d driver) Examine(context.Context, kube.Connections) (f distro.Finding, err error) {
	err = d.observe(func() error {
		settings, _ := decode[manifest](d.host.disk.read(kubeletFile))
		if !d.host.services[d.Main()].running {
			return distro.Unadoptable("its "+d.Main()+" does not run", "start it")
		}
		f.Config, f.Addresses, f.Replicated = d.host.input.Config, []netip.Addr{d.host.address}, d.host.disk.exists(memberDir)
		f.Config.Name, f.Config.Version, f.Config.Role, f.Config.Join = d.host.name, settings.Version, config.Worker, config.Default().Join
		if settings.Votes {
			api, _ := decode[manifest](d.host.disk.read(manifestOf(apiPod)))
			f.Config.Role, f.Config.Secrets.EncryptAtRest = config.ControlPlane, api.Encrypts
		}
		f.Access, f.Service = d.Access(distro.Node{Config: f.Config, Addresses: f.Addresses}), service.Stock{Name: d.Main(), Path: settings.Version}
		return nil
	})
	return f, err
}

func (d driver) Adopt(context.Context, distro.Node, *kube.Connection, string) error {
	return d.touch("add kubetend's files")
}

func (d driver) Disown(string) error { return d.touch("drop kubetend's files") }

func (d driver) Release(node distro.Node) (service.Stock, []string, error) {
	return service.Stock{Name: d.Main(), Path: node.Programs.Kubelet}, nil, d.touch("write the service's settings")
}
