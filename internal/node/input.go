package node

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/preflight"
	"github.com/kubetend/kubetend/internal/state"
)

// Input is what the config files say, or why they cannot be read.
type Input struct {
	Config config.Config
	// FromFile is false if there is no main file.
	FromFile bool
	Err      error
}

// Loader returns the loader for this build's configs.
func Loader() config.Loader {
	return config.Loader{Checks: append(preflight.Names(), checkDNSTrial), Repairs: append(RepairNames(), duty.Names()...), Catalog: catalog.ForConfig(), Overlay: overlay.Installed}
}

// ReadInput reads the installed config. Without a main file, the defaults and
// any drop-ins apply.
func ReadInput() Input {
	cfg, err := Loader().Load(layout.ConfigFile, layout.DropInDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return Input{cfg, true, err}
	}
	cfg, err = Loader().Parse(layout.ConfigFile, nil, layout.DropInDir)
	return Input{cfg, false, err}
}

// CodeStorageAwaited is the problem of a node that waits for a mount or a path.
const CodeStorageAwaited problem.Code = "storage-awaited"

// CheckStorage fails unless all that is to be waited for is there. Until then
// no state may be read: a node whose disk is late would look like an empty one.
func CheckStorage(wanted config.WaitFor) error {
	missing, err := host.Missing(wanted)
	if err != nil || len(missing) == 0 {
		return err
	}
	return &problem.Problem{
		Code: CodeStorageAwaited, Severity: problem.Error,
		Message: "waiting for " + strings.Join(missing, ", "),
		Remedy:  "provide it, or take it out of host.waitFor",
	}
}

// StoredConfig returns the last good config, if the host is a node whose state is at hand.
func StoredConfig() (_ config.Config, found bool) {
	store, err := state.OpenInstalled()
	if err != nil {
		return config.Config{}, false
	}
	return store.Get().Node.Config, store.Get().Node.Stage != state.Untouched
}

// InstalledWaitFor returns what to wait for before the state is read for good.
// A member whose state is at hand goes by its last good config.
func InstalledWaitFor() (config.WaitFor, error) {
	if cfg, found := StoredConfig(); found {
		return cfg.Host.WaitFor, nil
	}
	wanted, err := Loader().WaitFor(layout.ConfigFile, layout.DropInDir)
	if err != nil {
		return wanted, invalid(err)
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
		return settings, invalid(err)
	}
	return settings, nil
}

func invalid(faults error) *problem.Problem {
	return &problem.Problem{
		Code: CodeConfigInvalid, Severity: problem.Error,
		Message: "the config is invalid", Evidence: faults.Error(), Remedy: "correct it; 'kubetend validate' checks it",
	}
}

// noteOrigin completes a stored config that is from before origins were recorded, so that the loss of a drop-in can be told.
func (n *Node) noteOrigin(input Input) error {
	was := n.store.Get().Node
	if was.Stage != state.Member || was.Asked.Statements != nil || input.Err != nil || input.Config.Digest() != was.Asked.Digest() {
		return nil
	}
	return n.store.Update(func(s *state.State) { s.Node.Asked.Origin = input.Config.Origin })
}
