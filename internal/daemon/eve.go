package daemon

import (
	"context"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/node/desired"
)

// prepareEVE starts that source if the config asks for it, and fails until the node's state may be read.
func (d *daemon) prepareEVE(start func(run func(context.Context))) error {
	if d.eve == nil {
		settings, err := InstalledEVE()
		if err != nil || !settings.Enabled {
			return err
		}
		if d.eve, err = eve.New(d, func() { go d.reconcile(lifecycle.ConfigChange) }); err != nil {
			return err
		}
		start(d.eve.Serve)
	}
	return d.eve.Prepare()
}

// ProvideStorage is [desired.CheckStorage] for a command that writes the state before
// there is a daemon to mount its volume.
func ProvideStorage(cfg config.Config) error {
	// A node that exists cannot change this, and the mount would hide its state.
	if _, exists := StoredConfig(); cfg.EVE.Enabled && !exists {
		if err := duty.MountVolume(); err != nil {
			return err
		}
	}
	return desired.CheckStorage(cfg.Host.WaitFor)
}
