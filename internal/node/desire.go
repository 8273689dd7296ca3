package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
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

// desire is the config that the node should have.
type desire struct {
	state.Settings
	// known is false if there is no usable config and no last good one.
	known  bool
	bundle string
	// token has no kind unless there is one.
	token token.Token
	move  lifecycle.Move
	// route is set if the config asks for a new version.
	route state.Route
	// changes lead from the config in force to the input, usable or not.
	changes    []config.Change
	difference lifecycle.Difference
	// objections say why the input was passed over, and notes what else to know of it.
	objections, notes problem.List
	// awaited is the address for want of which the input was passed over, if it was.
	awaited *host.Wish
}

// desire weighs the input against the state. An input that cannot be used
// leaves the last good config in force.
func (n *Node) desire(input Input, st state.State) desire {
	if joining(st) {
		// What the join has done so far must not change what is wanted.
		st.Life = st.Operation.From
	}
	lastGood, hasLastGood := st.Node.Settings, st.Node.HasCluster()
	if st.Operation.Name != "" && !st.Operation.Undoing {
		lastGood, hasLastGood = st.Operation.Target, true
	}

	var d desire
	switch bundle := n.pendingBundle(st); {
	case input.Err != nil:
		d = desire{bundle: bundle, objections: problem.List{*invalid(input.Err)}}
	case !input.FromFile && (hasLastGood && lastGood.FromFile || st.Setback.Wish != "" && st.Intent.Serial == ""):
		d.bundle = bundle
		d.object(CodeConfigMissing, layout.ConfigFile+" is gone", "", "put it back, or install another with 'kubetend apply -f'")
	default:
		d = shape(input, st, bundle)
	}
	if d.objections != nil && hasLastGood {
		// Commands and the cluster still have their say.
		fallback := shape(Input{Config: lastGood.Asked, FromFile: lastGood.FromFile}, st, d.bundle)
		if fallback.objections != nil {
			fallback = desire{Settings: lastGood, bundle: d.bundle}
		}
		fallback.changes, fallback.objections, fallback.awaited = d.changes, d.objections, d.awaited
		d = fallback
	}
	if d.known = d.objections == nil || hasLastGood; !d.known {
		d.move = lifecycle.Stay
	}
	if st.Node.Stage == state.Member && d.move == lifecycle.Stay {
		d.difference = d.differenceFrom(st.Node.Settings)
	}
	if st.Setback.GaveUp && st.Setback.Wish == "" {
		d.notes = slices.Concat(d.notes, st.Setback.Cause)
	}
	return d
}

// shape works out what a valid input means for this node.
func shape(input Input, st state.State, bundle string) (d desire) {
	var bug error
	defer func() {
		if bug != nil {
			d.objections = problem.From(bug, "", "")
		}
	}()
	defer problem.Recover(&bug)
	d = desire{Settings: settingsOf(input, st), bundle: bundle}
	d.weighWish(st)
	if d.objections != nil {
		return d
	}
	if d.move == lifecycle.MoveOut {
		// It leaves as it is. The input is for what it becomes afterwards.
		wish := d.Wish
		d.Settings = st.Node.Settings
		d.Wish = wish
		return d
	}
	if err := d.resolve(st); err != nil {
		d.objections = problem.From(err, CodeConfigInvalid, "correct the config")
	} else if d.move == lifecycle.Stay {
		d.judge(st)
	}
	d.judgeFolders(st)
	d.noteKept(st)
	return d
}

// settingsOf returns what the files mean on this node, before its cluster has had a say.
func settingsOf(input Input, st state.State) state.Settings {
	asked := input.Config
	if st.Node.Stage != state.Untouched {
		asked = asked.After(st.Node.Asked)
	}
	s := state.Settings{Config: asked, Asked: asked, FromFile: input.FromFile}
	s.Config.Origin = config.Origin{}
	return s
}

func (d *desire) noteKept(st state.State) {
	// A new cluster has only what the files give it.
	var cluster config.Shared
	if st.Node.Stage == state.Member {
		cluster = st.Cluster.Shared
	}
	asked := d.Asked
	asked.Role = d.Config.Role
	if kept := asked.KeptIn(cluster); len(kept) > 0 {
		d.notes = append(d.notes, problem.Problem{
			Code: CodeConfigKept, Severity: problem.Warning,
			Message: "the config's files no longer have these in full, and they are kept as they were: " + strings.Join(kept, ", "),
			Remedy:  "put back what is missing; to end a setting, give it a value such as false, [] or null; to shorten a list or map at the end of a file, write it in brackets",
		})
	}
}

func (d *desire) object(code problem.Code, message, evidence, remedy string) {
	d.objections = append(d.objections, problem.Problem{Code: code, Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy})
}

// resolve fills in the name, the version, the role and the cluster's settings.
// Once there is a cluster, none of the first three moves by itself.
func (d *desire) resolve(st state.State) (err error) {
	cfg, was := &d.Config, st.Node.Config
	cfg.Name = cmp.Or(cfg.Name, was.Name)
	if cfg.Role == "" {
		cfg.Role = config.ControlPlane
		if d.move == lifecycle.MoveIn && d.token.Kind == token.Worker || d.move == lifecycle.Stay && was.Role == config.Worker && st.Node.HasCluster() {
			cfg.Role = config.Worker
		}
	}
	if cfg.Role == config.Worker && len(cfg.Addons) > 0 {
		return &problem.Problem{Code: CodeConfigInvalid, Severity: problem.Error, Message: "addons: a worker has no right to install add-ons", Remedy: config.WorkerAddonsFix}
	}
	if st.Node.HasCluster() {
		cfg.Version = cmp.Or(cfg.Version, was.Version)
		if st.Node.Stage == state.Member && d.move == lifecycle.Stay {
			// Only the stages of an upgrade move it.
			d.SetParts(st.Node.Parts())
			return d.takeShared(st)
		}
		return d.foundShared(st)
	}
	if err := d.foundShared(st); err != nil {
		return err
	}

	if path := cmp.Or(d.bundle, cfg.Artifacts.Bundle); cfg.Version == "" && path != "" {
		manifest, err := bundle.Inspect(path)
		// An unfinished first boot may have copied the bundle before its medium went.
		if cfg.Version = cmp.Or(manifest.Version, st.Operation.Target.Config.Version, was.Version); cfg.Version == "" {
			return err
		}
	}
	if of := config.DistributionOf(cfg.Version); cfg.Version != "" && of != cfg.Distribution {
		return &problem.Problem{
			Code: artifact.CodeMismatch, Severity: problem.Error,
			Message: fmt.Sprintf("the bundle holds %s, and this node is to run %s", of, cfg.Distribution), Remedy: "give it a config with distribution: " + string(of),
		}
	}
	// A joiner without a version takes the cluster's.
	if d.move == lifecycle.Stay {
		cfg.Version = cmp.Or(cfg.Version, was.Version, cfg.Distribution.DefaultVersion())
	}
	if cfg.Name == "" {
		cfg.Name, err = defaultName(*cfg)
	}
	return err
}

func defaultName(cfg config.Config) (string, error) {
	hostname, errHostname := os.Hostname()
	name, err := host.NodeName(cmp.Or(cfg.Host.Hostname, hostname))
	return name, errors.Join(errHostname, err)
}

// foundShared gives a node that founds a cluster that cluster's settings.
func (d *desire) foundShared(st state.State) (err error) {
	if d.move != lifecycle.Stay || st.Adopting {
		return nil
	}
	if d.Config, err = d.Config.In(d.Asked.Given()); err != nil || d.Asked.Gives(config.KeyEncryptAtRest) {
		return err
	}
	switch encrypt := &d.Config.Secrets.EncryptAtRest; {
	case st.Node.HasCluster():
		*encrypt = st.Node.Config.Secrets.EncryptAtRest
	case st.Operation.Name == string(lifecycle.DoInit):
		*encrypt = st.Operation.Target.Config.Secrets.EncryptAtRest
	default:
		// If EVE falls back to its earlier image, kube-init has to be able to read them.
		*encrypt = !d.Config.EVE.Enabled
	}
	return nil
}

// sharedAfter returns a cluster's settings once a control plane has gone over to what is asked of it.
func sharedAfter(shared config.Shared, asked config.Config, st state.State) config.Shared {
	if shared = shared.With(asked, st.Node.Asked); st.Reapply {
		return shared.WithAll(asked)
	}
	return shared
}

// takeShared gives the config the cluster's settings, with what this control
// plane's files have changed in them.
func (d *desire) takeShared(st state.State) (err error) {
	shared, own := st.Cluster.Shared, d.Asked
	remedy := "make the config agree, or leave those keys out; a worker cannot change them"
	if own.Role = d.Config.Role; st.Node.Config.Role.Votes() {
		shared = sharedAfter(shared, d.Asked, st)
		remedy = "make the config agree, or leave those keys out; 'kubetend apply' gives the cluster this node's values, where they can change"
	}
	if keys := own.Overruled(shared); len(keys) > 0 {
		d.notes = append(d.notes, problem.Problem{
			Code: CodeConfigOverruled, Severity: problem.Warning,
			Message: "the cluster has other values than this node's config, and they are in force: " + strings.Join(keys, ", "), Remedy: remedy,
		})
	}
	d.Config, err = d.Config.In(shared)
	return err
}

func quote(problems problem.List) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, strings.TrimSpace(p.Message+"\n"+p.Evidence))
	}
	return strings.Join(lines, "\n")
}

func (d desire) differenceFrom(current state.Settings) lifecycle.Difference {
	switch {
	case slices.ContainsFunc(config.Diff(current.Config, d.Config), func(c config.Change) bool { return c.Effect != config.Live }):
		return lifecycle.NeedsRestart
	case d.Digest() != current.Digest() || !d.Asked.Origin.Equal(current.Asked.Origin) || d.bundle != "":
		return lifecycle.Live
	default:
		return lifecycle.Same
	}
}
