package linux

import (
	"context"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

type runtimes struct{}

func (runtimes) Embed(in state.Folders) cri.Runtime { return cri.Embed(in) }
func (runtimes) Scrub(r cri.Runtime) error          { return r.Scrub() }
func (runtimes) Wake(r cri.Runtime) error           { return r.Wake() }
func (runtimes) EndContainers(r cri.Runtime) error  { return r.EndContainers() }
func (runtimes) Remove(r cri.Runtime) error         { return r.Remove() }

func (runtimes) Choose(ctx context.Context, cfg config.Runtime) (cri.Runtime, error) {
	return cri.Choose(ctx, cfg)
}

func (runtimes) Dial(r cri.Runtime) (member.CRI, error) {
	client, err := cri.Dial(r)
	if err != nil {
		return nil, err
	}
	return client, nil
}

func (runtimes) Setup(ctx context.Context, r cri.Runtime, s cri.Settings) (member.RuntimeSetup, error) {
	setup, err := r.Setup(ctx, s)
	return member.RuntimeSetup{Spec: setup.Spec, Installed: err == nil && setup.Installed(), Install: setup.Install}, err
}

func (runtimes) Stamp(r cri.Runtime, dirs podnet.Dirs) string { return r.Stamp(dirs) }

func (runtimes) CheckStore(ctx context.Context, r cri.Runtime) (cri.StoreDamage, error) {
	return r.CheckStore(ctx)
}
