package desired

import (
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// Why a config is not in force, in whole or in part.
const (
	CodeConfigInvalid   problem.Code = "config-invalid"
	CodeConfigMissing   problem.Code = "config-missing"
	CodeConfigRefused   problem.Code = "config-refused"
	CodeConfigRejected  problem.Code = "config-rejected"
	CodeConfigOverruled problem.Code = "config-overruled"
	CodeConfigKept      problem.Code = "config-kept"
)

// Config is the config that the node should have.
type Config struct {
	state.Settings
	// Known is false if there is no usable config and no last good one.
	Known  bool
	Bundle string
	// Token has an empty Kind if there is no token.
	Token token.Token
	Move  lifecycle.Move
	// Route is set if the config asks for a new version.
	Route state.Route
	// Changes are the differences between the config in force and the input, even if the input is unusable.
	Changes    []config.Change
	Difference lifecycle.Difference
	// Objections say why the input was not used. Notes are other warnings about it.
	Objections, Notes problem.List
	// Awaited is set if the input was not used because the host lacks this address.
	Awaited *host.AddressQuery
}

// Weigh computes the desired config from the input and the state. An unusable
// input leaves the last good config in force.
func (src *Source) Weigh(input Input, st state.State) Config {
	if Joining(st) {
		// A partly finished join must not affect the desired config.
		st.Life = st.Operation.From
	}
	lastGood, hasLastGood := st.Node.Settings, st.Node.HasCluster()
	if st.Operation.Name != "" && !st.Operation.Undoing {
		lastGood, hasLastGood = st.Operation.Target, true
	}

	var d Config
	switch bundle := src.PendingBundle(st); {
	case input.Err != nil:
		d = Config{Bundle: bundle, Objections: problem.List{*Invalid(input.Err)}}
	case !input.FromFile && (hasLastGood && lastGood.FromFile || st.Retry.Request != "" && st.Intent.Serial == ""):
		d.Bundle = bundle
		d.object(CodeConfigMissing, layout.ConfigFile+" is gone", "", "put it back, or install another with 'kubetend apply -f'")
	default:
		d = src.shape(input, st, bundle)
	}
	if d.Objections != nil && hasLastGood {
		// Commands and the cluster's settings still apply to the last good config.
		fallback := src.shape(Input{Config: lastGood.Asked, FromFile: lastGood.FromFile}, st, d.Bundle)
		if fallback.Objections != nil {
			fallback = Config{Settings: lastGood, Bundle: d.Bundle}
		}
		fallback.Changes, fallback.Objections, fallback.Awaited = d.Changes, d.Objections, d.Awaited
		d = fallback
	}
	if d.Known = d.Objections == nil || hasLastGood; !d.Known {
		d.Move = lifecycle.Stay
	}
	if st.Node.Stage == state.Member && d.Move == lifecycle.Stay {
		d.Difference = d.differenceFrom(st.Node.Settings)
	}
	d.Notes = slices.Concat(d.Notes, droppedRequest(st.Retry))
	return d
}

// shape works out what a valid input means for this node.
func (src *Source) shape(input Input, st state.State, bundle string) (d Config) {
	var bug error
	defer func() {
		if bug != nil {
			d.Objections = problem.From(bug, "", "")
		}
	}()
	defer problem.Recover(&bug)
	d = Config{Settings: SettingsOf(input, st), Bundle: bundle}
	// A node that has lost its state is no new one, and the rebuild fills in what the files leave open.
	if st.Node.Stage == state.Untouched && !st.Adopting {
		if _, ours := src.Drivers.Recognize(d.Config); ours {
			d.Request = RequestOf(d.Config.Join)
			return d
		}
	}
	d.weighRequest(st)
	if d.Objections != nil {
		return d
	}
	if d.Move == lifecycle.MoveOut {
		// The node leaves with its current settings. The input applies only afterwards.
		request := d.Request
		d.Settings = st.Node.Settings
		d.Request = request
		return d
	}
	if err := d.Resolve(st, src.Deps); err != nil {
		d.Objections = problem.From(err, CodeConfigInvalid, "correct the config")
	} else if d.Move == lifecycle.Stay {
		if d.judge(st, src.Deps); st.Node.Stage == state.Member {
			d.judgeVersion(st, src.Deps)
		}
	}
	d.judgeFolders(st, src.Deps)
	d.noteKept(st)
	return d
}

// SettingsOf returns the settings that the files give this node, before the cluster's settings are applied.
func SettingsOf(input Input, st state.State) state.Settings {
	asked := input.Config
	if st.Node.Stage == state.Member {
		asked = asked.After(st.Node.Asked)
	} else if st.Node.Stage != state.Untouched {
		asked = asked.After(st.Node.Asked.Unproven())
	}
	s := state.Settings{Config: asked, Asked: asked, FromFile: input.FromFile}
	s.Config.Origin = config.Origin{}
	return s
}

func (d *Config) noteKept(st state.State) {
	// A new cluster has only what the files give it.
	var cluster config.Shared
	if st.Node.Stage == state.Member {
		cluster = st.Cluster.Shared
	}
	asked := d.Asked
	asked.Role = d.Config.Role
	if kept := asked.KeptIn(cluster); len(kept) > 0 {
		d.Notes = append(d.Notes, problem.Problem{
			Code: CodeConfigKept, Severity: problem.Warning,
			Message: "the config's files no longer have these in full, and they are kept as they were: " + strings.Join(kept, ", "),
			Remedy:  "put back what is missing; to end a setting, give it a value such as false, [] or null; to shorten a list or map at the end of a file, write it in brackets",
		})
	}
}

func (d *Config) object(code problem.Code, message, evidence, remedy string) {
	d.Objections = append(d.Objections, problem.Problem{Code: code, Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy})
}

func (d Config) differenceFrom(current state.Settings) lifecycle.Difference {
	switch {
	case slices.ContainsFunc(config.Diff(current.Config, d.Config), func(c config.Change) bool { return c.Effect != config.Live }):
		return lifecycle.NeedsRestart
	case d.Digest() != current.Digest() || !config.Origin.Equal(d.Asked.Origin, current.Asked.Origin) || d.Bundle != "":
		return lifecycle.Live
	default:
		return lifecycle.Same
	}
}

// Joining reports whether a join is under way that has not made the node a member yet.
func Joining(st state.State) bool {
	return st.Operation.Name == string(lifecycle.DoJoin) && (st.Node.Stage != state.Member || st.Cluster.Instance != st.Operation.Cluster.Instance)
}
