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

// Source may be used by several goroutines at once.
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

// Note brings what is stored of earlier inputs up to date, before a job goes by this one.
func (src *Source) Note(input Input) error {
	return errors.Join(src.dropOutdatedIntent(input), src.noteOrigin(input))
}

// noteOrigin completes a stored config that is from before origins were recorded, so that the loss of a drop-in can be told.
func (src *Source) noteOrigin(input Input) error {
	was := src.Store.Get().Node
	if was.Stage != state.Member || was.Asked.Statements != nil || input.Err != nil || input.Config.Digest() != was.Asked.Digest() {
		return nil //nolint:nilerr // A config that cannot be read is for the job to name.
	}
	return src.Store.Update(func(s *state.State) { s.Node.Asked.Origin = input.Config.Origin })
}

// RereadAddons is for an operator's request to apply the input.
func (src *Source) RereadAddons(input Input) {
	if input.Err == nil {
		src.Addons.Reread(SettingsOf(input, src.Store.Get()).Config.Addons)
	}
}
