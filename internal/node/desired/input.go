// Package desired works out what is wanted of a node, from its config files, the commands
// that it has been given and its cluster's settings. It records commands, and does no work.
package desired

import (
	"errors"
	"sync"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// Input is what the config files say, or why they cannot be read.
type Input struct {
	Config config.Config
	// FromFile is false if there is no main file.
	FromFile bool
	Err      error
}

// Invalid is the problem of a config with those faults.
func Invalid(faults error) *problem.Problem {
	return &problem.Problem{
		Code: CodeConfigInvalid, Severity: problem.Error,
		Message: "the config is invalid", Evidence: faults.Error(), Remedy: "correct it; 'kubetend validate' checks it",
	}
}

// Source computes the desired config and records commands. It is safe for concurrent use.
type Source struct {
	*member.Deps

	mu      sync.Mutex
	bundle  string      // given to a member, and not yet copied in
	toStage state.Route // to fetch and check
}

func (src *Source) locked(do func()) {
	src.mu.Lock()
	defer src.mu.Unlock()
	do()
}

// Note updates what the state records about earlier inputs. Call it before a job uses this input.
func (src *Source) Note(input Input) error {
	return errors.Join(src.dropOutdatedIntent(input), src.noteOrigin(input))
}

// noteOrigin adds origins to a config that was stored before they were
// recorded, so that a lost drop-in can be detected.
func (src *Source) noteOrigin(input Input) error {
	was := src.Store.Get().Node
	if was.Stage != state.Member || was.Asked.Statements != nil || input.Err != nil || input.Config.Digest() != was.Asked.Digest() {
		return nil //nolint:nilerr // The job reports an unreadable config.
	}
	return src.Store.Update(func(s *state.State) { s.Node.Asked.Origin = input.Config.Origin })
}

// RereadAddons reloads the add-ons' sources. It is called when the operator applies the input.
func (src *Source) RereadAddons(input Input) {
	if input.Err == nil {
		src.Addons.Reread(SettingsOf(input, src.Store.Get()).Config.Addons)
	}
}
