package desired

import (
	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/state"
)

// This file records the commands that are not about the node's cluster or its bundle.

// Aim sets the route of the node's upgrade.
func Aim(s *state.State, route state.Route, windowed bool) {
	s.Upgrade = s.Upgrade.Aim(s.Node.Parts(), route, token.NewID(), windowed)
}

// Upgrade records a request for a version. With stageOnly, the next job only fetches
// and checks the artifacts, and the request does not survive a restart of the daemon.
func (src *Source) Upgrade(version string, bundles []string, stageOnly bool) error {
	m, err := src.InCluster(false)
	if err != nil {
		return err
	}
	if version, err = artifact.ParseVersion(version); err != nil {
		return err
	}
	route, err := src.FindRoute(m.Node.Parts(), version, bundles...)
	if err != nil {
		return err
	}
	if stageOnly {
		src.locked(func() { src.toStage = route })
		return nil
	}
	return src.Store.Update(func(s *state.State) { Aim(s, route, false) })
}

// Staging returns the releases that are only to be fetched and checked.
func (src *Source) Staging() (route state.Route) {
	src.locked(func() { route = src.toStage })
	return route
}

// NoteStaged removes a release from the list that Staging returns. A failure clears the whole list.
func (src *Source) NoteStaged(version string, failed bool) {
	src.locked(func() {
		// Another request may have replaced the list meanwhile.
		if failed {
			src.toStage = nil
		} else if len(src.toStage) > 0 && src.toStage[0].Version == version {
			src.toStage = src.toStage[1:]
		}
	})
}

// RollBack records a request to take back the last upgrade, which CheckRollback has allowed.
func (src *Source) RollBack() error {
	return src.Store.Update(func(s *state.State) {
		if parts := s.Node.Parts(); s.Upgrade.Phase != state.RolledBack || parts.ControlPlane != s.Upgrade.From {
			s.Upgrade = s.Upgrade.Made(parts).TurnBack(token.NewID())
		}
	})
}

// IntendAdoption records a request to adopt, unless kubetend already manages a node on this host.
func (src *Source) IntendAdoption(bundle string) error {
	return src.Store.Update(func(s *state.State) {
		if s.Node.Stage == state.Untouched {
			s.Adopting, s.Bundle = true, bundle
		}
	})
}

// Maintain turns maintenance mode, which suspends all repairs, on or off.
func (src *Source) Maintain(on bool) error {
	if src.Store.Get().Node.Stage == state.Untouched {
		_, err := src.InCluster(false)
		return err
	}
	return src.Store.Update(func(s *state.State) { s.Maintenance = on })
}
