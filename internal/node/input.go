package node

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/preflight"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// Input is what the config files say, or why they cannot be read.
type Input struct {
	state.Settings
	Err error
}

// Loader returns the loader for this build's configs.
func Loader() config.Loader { return config.Loader{Checks: preflight.Names()} }

// ReadInput reads the installed config. Without a main file, the defaults and
// any drop-ins apply.
func ReadInput() Input {
	cfg, err := Loader().Load(layout.ConfigFile, layout.DropInDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return Input{state.Settings{Config: cfg, FromFile: true}, err}
	}
	cfg, err = Loader().Parse(layout.ConfigFile, nil, layout.DropInDir)
	return Input{state.Settings{Config: cfg}, err}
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

// InstalledWaitFor returns what the installed config says to wait for. If that
// is gone or invalid, only the last good config can tell.
func InstalledWaitFor() (config.WaitFor, error) {
	wanted, err := Loader().WaitFor(layout.ConfigFile, layout.DropInDir)
	if _, errFile := os.Stat(layout.ConfigFile); err == nil && errFile == nil {
		return wanted, nil
	}
	if store, errState := state.Open(layout.StateFile); errState == nil && store.Get().Node.Stage != state.Untouched {
		if node := store.Get().Node; err != nil || node.FromFile {
			return node.Config.Host.WaitFor, nil
		}
	}
	if err != nil {
		return wanted, invalid(err)
	}
	return wanted, nil
}

func invalid(faults error) *problem.Problem {
	return &problem.Problem{
		Code: CodeConfigInvalid, Severity: problem.Error,
		Message: "the config is invalid", Evidence: faults.Error(), Remedy: "correct it; 'kubetend validate' checks it",
	}
}
