package daemon

import (
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/node/linux"
)

// prepareEVE starts the EVE source if the config enables it, and fails until the node's state can be read.
func (d *process) prepareEVE() error {
	if d.eve == nil {
		settings, err := InstalledEVE()
		if err != nil || !settings.Enabled {
			return err
		}
		if d.eve, err = eve.New(d, func() { go d.Reconcile(lifecycle.ConfigChange) }); err != nil {
			return err
		}
		d.start(d.eve.Serve)
	}
	return d.eve.Prepare()
}

// ProvideStorage is [linux.CheckStorage] for a command that writes the state before
// there is a daemon to mount its volume.
func ProvideStorage(cfg config.Config) error {
	// An existing node cannot change this setting, and the mount would hide its state.
	if _, exists := StoredConfig(); cfg.EVE.Enabled && !exists {
		if err := duty.MountVolume(); err != nil {
			return err
		}
	}
	return linux.CheckStorage(cfg.Host.WaitFor)
}
