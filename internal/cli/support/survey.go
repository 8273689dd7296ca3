package support

import (
	"context"
	"encoding/base64"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cli/scrub"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// Sources give what the commands of those names show.
type Sources struct {
	Status func(context.Context) (control.Status, error)
	Events func(context.Context) ([]event.Event, error)
	Doctor func(context.Context, desired.Input) (problem.List, error)
}

// survey is the parts that a host has, and the secrets to keep out of them.
type survey struct {
	parts     []part
	scrubber  *scrub.Scrubber
	scrubbing sync.Mutex // held for each free text
}

// surveyHost lists all that goes into a bundle, the most telling first.
func surveyHost(from Sources) *survey {
	s := &survey{scrubber: scrub.New()}
	input := daemon.ReadInput()
	s.parts = []part{
		document("status.json", from.Status),
		document("doctor.json", func(ctx context.Context) (problem.List, error) {
			found, err := from.Doctor(ctx, input)
			return append(problem.List{}, found...), err
		}),
		document("events.json", from.Events),
	}
	s.addInput(input)
	st := s.addState()
	s.readFiles("keys", s.addSecret, daemon.SecretFiles()...)
	s.parts = slices.Concat(s.parts, []part{
		document("certificates.json", func(ctx context.Context) ([]pki.Certificate, error) {
			return fromNode(func(n *admin.Admin) ([]pki.Certificate, error) { return n.Certificates(ctx) })
		}),
		document("backups.json", func(context.Context) (backup.Entries, error) {
			list, err := backups.DirOf(st.Node.Config).List()
			return append(backup.Entries{}, list...), err
		}),
		document("cluster/members.json", members),
	}, hostParts(), manifestParts(st.Node.Config), clusterParts(st.Node.Config), logParts(cri.Runtime(st.Node.Runtime)))
	return s
}

// fromNode opens the node for one part, which may outlast the others.
func fromNode[T any](get func(*admin.Admin) (T, error)) (none T, _ error) {
	n, err := daemon.OpenAdmin(nil)
	if err != nil {
		return none, err
	}
	defer n.Close()
	return get(n)
}

func members(ctx context.Context) (cluster.MemberStatus, error) {
	roster, err := fromNode(func(n *admin.Admin) (cluster.MemberStatus, error) { return n.Members(ctx) })
	if err != nil && len(roster.Members) > 0 {
		err = partialError{err}
	}
	return roster, err
}

func (s *survey) addInput(input desired.Input) {
	const name = "config/files.json"
	if input.Err == nil {
		s.addConfig(name, input.Config)
		return
	}
	// Nothing tells which parts of an invalid file are secrets, so only its faults go in.
	s.parts = append(s.parts, failed(name, input.Err))
	dropIns, _ := filepath.Glob(layout.DropInDir + "/*") // The pattern is sound.
	s.readFiles("config", s.scrubber.Learn, append(dropIns, layout.ConfigFile)...)
}

// addState returns the zero state if the host's cannot be read.
func (s *survey) addState() state.State {
	const name = "state.json"
	store, err := state.OpenInstalled()
	if err != nil {
		s.parts = append(s.parts, failed(name, err))
		s.readFiles("state", s.scrubber.Learn, layout.StateFile, layout.StateCopy)
		return state.State{}
	}
	st := store.Get()
	s.parts = append(s.parts, document(name, func(context.Context) (stateView, error) { return viewOfState(st), nil }))
	if st.Node.Stage != state.Untouched {
		s.addConfig("config/in-force.json", st.Node.Config)
	}
	if st.Operation.Name != "" {
		s.addConfig("config/target.json", st.Operation.Target.Config)
	}

	// The logs reach back to earlier lives of the node.
	settings := []state.Settings{st.Node.Settings, st.Saved.Node.Settings}
	for _, op := range []state.Operation{st.Operation, st.Restore} {
		settings = append(settings, op.Target, op.From.Node.Settings, op.Restore.Node.Settings)
		for _, key := range op.Keys {
			s.addSecret(string(key))
		}
	}
	for _, each := range settings {
		s.show(each.Config)
		s.show(each.Asked)
	}
	for intent := &st.Intent; intent != nil; intent = intent.Before {
		s.addSecret(string(intent.Token))
	}
	return st
}

func (s *survey) addConfig(name string, cfg config.Config) {
	settings := s.show(cfg)
	s.parts = append(s.parts, document(name, func(context.Context) (map[string]string, error) { return settings, nil }))
}

// show returns a config's settings without its secrets, and takes note of those.
func (s *survey) show(cfg config.Config) map[string]string {
	settings, secrets := cfg.Show()
	for key, value := range settings {
		if s.scrubber.IsSecretName(key) && value != scrub.Hidden {
			secrets, settings[key] = append(secrets, value), scrub.Hidden
		}
	}
	for _, secret := range secrets {
		s.addSecret(secret)
	}
	return settings
}

// addSecret takes note of a secret, and of those that it holds if it is a token.
func (s *survey) addSecret(secret string) {
	s.scrubber.Add(secret)
	if t, err := token.Parse(secret); err == nil {
		for _, grant := range append(t.Grants, t.Grant) {
			s.scrubber.Add(grant.Secret)
			s.scrubber.Add(base64.StdEncoding.EncodeToString(grant.Key))
		}
	}
}

// readFiles hands over the files that are there. The index tells of those that
// cannot be read, as their secrets can be told only by shape.
func (s *survey) readFiles(kind string, take func(string), paths ...string) {
	var errs []error
	for _, path := range paths {
		if data, err := config.ReadFile(path); err == nil {
			take(string(data))
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	if errs != nil {
		s.parts = append(s.parts, failed("(the secrets in the "+kind+", to scrub by)", errors.Join(errs...)))
	}
}
