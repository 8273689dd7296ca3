package daemon

import (
	"errors"
	"io/fs"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/node/checks"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/preflight"
	"github.com/kubetend/kubetend/internal/state"
)

// This file reads the installed config.

// Loader returns the loader for this build's configs.
func Loader() config.Loader {
	return config.Loader{Checks: append(preflight.Names(), ops.DNSTrial), Repairs: append(checks.RepairNames(), duty.Names()...), Catalog: catalog.ForConfig(), Overlay: overlay.Installed}
}

// ReadInput reads the installed config. Without a main file, the defaults and
// any drop-ins apply.
func ReadInput() desired.Input {
	cfg, err := Loader().Load(layout.ConfigFile, layout.DropInDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return desired.Input{Config: cfg, FromFile: true, Err: err}
	}
	cfg, err = Loader().Parse(layout.ConfigFile, nil, layout.DropInDir)
	return desired.Input{Config: cfg, Err: err}
}

// StoredConfig returns the last good config, if the host is a node and its state is readable.
func StoredConfig() (_ config.Config, found bool) {
	store, err := state.OpenInstalled()
	if err != nil {
		return config.Config{}, false
	}
	return store.Get().Node.Config, store.Get().Node.Stage != state.Untouched
}

// InstalledWaitFor returns the mounts and paths to wait for before the daemon opens
// the state. If the state is already readable, they come from the last good config.
func InstalledWaitFor() (config.WaitFor, error) {
	if cfg, found := StoredConfig(); found {
		return cfg.Host.WaitFor, nil
	}
	wanted, err := Loader().WaitFor(layout.ConfigFile, layout.DropInDir)
	if err != nil {
		return wanted, desired.Invalid(err)
	}
	return wanted, nil
}

// InstalledEVE is InstalledWaitFor for the section eve, which may mount the state's volume.
func InstalledEVE() (config.EVE, error) {
	if cfg, found := StoredConfig(); found {
		return cfg.EVE, nil
	}
	settings, err := Loader().EVE(layout.ConfigFile, layout.DropInDir)
	if err != nil {
		return settings, desired.Invalid(err)
	}
	return settings, nil
}

// InstalledMonitoring is InstalledWaitFor for the section monitoring. It does not fail.
func InstalledMonitoring() config.Monitoring {
	if cfg, found := StoredConfig(); found {
		return cfg.MonitoringInForce()
	}
	return Loader().Monitoring(layout.ConfigFile, layout.DropInDir)
}
