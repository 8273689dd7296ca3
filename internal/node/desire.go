package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/state"
	"github.com/kubetend/kubetend/internal/token"
	"github.com/kubetend/kubetend/internal/upgrade"
)

// Why a config is not in force, in whole or in part.
const (
	CodeConfigInvalid   problem.Code = "config-invalid"
	CodeConfigMissing   problem.Code = "config-missing"
	CodeConfigRefused   problem.Code = "config-refused"
	CodeConfigRejected  problem.Code = "config-rejected"
	CodeConfigOverruled problem.Code = "config-overruled"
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
	route upgrade.Route
	// changes lead from the config in force to the input, usable or not.
	changes    []config.Change
	difference lifecycle.Difference
	// objections say why the input was passed over, and notes what else to know of it.
	objections, notes problem.List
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
		fallback.changes, fallback.objections = d.changes, d.objections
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
func shape(input Input, st state.State, bundle string) desire {
	d := desire{Settings: state.Settings{Config: input.Config, Asked: input.Config, FromFile: input.FromFile}, bundle: bundle}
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
	return d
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
		return nil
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

// takeShared gives the config the cluster's settings, with what this control
// plane's files have changed in them.
func (d *desire) takeShared(st state.State) (err error) {
	shared := st.Cluster.Shared
	if st.Node.Config.Role.Votes() {
		shared = shared.Follow(st.Node.Asked.Shared(), d.Asked.Shared())
	}
	if keys := d.Config.Overruled(shared); len(keys) > 0 {
		d.notes = append(d.notes, problem.Problem{
			Code: CodeConfigOverruled, Severity: problem.Warning,
			Message: "the cluster has other values than this node's config, and they are in force: " + strings.Join(keys, ", "),
			Remedy:  "make the config agree, or leave those keys out; changing one on a control plane changes it for all",
		})
	}
	d.Config, err = d.Config.In(shared)
	return err
}

// judge objects to what a node that stays where it is cannot do.
func (d *desire) judge(st state.State) {
	cfg := d.Config
	alone := !st.Node.HasCluster() && !st.Adopting || st.Node.HasCluster() && !st.Cluster.Others && cfg.Role != st.Node.Config.Role
	if alone && cfg.Role != config.ControlPlane {
		d.object(CodeConfigRefused, "role: a "+string(cfg.Role)+" needs a cluster to join", "", "set join.token, or give 'kubetend up' a --join")
		return
	}
	if !st.Node.HasCluster() {
		return
	}
	d.changes = config.Diff(st.Node.Config, cfg)
	for _, c := range d.changes {
		if c.Effect == config.Upgrades {
			c.Effect, c.Reason = config.Refused, "the node has to come up before it can be upgraded"
		}
		if c.Effect == config.Refused {
			d.object(CodeConfigRefused, fmt.Sprintf("%s cannot change from %s to %s: %s", c.Path, cmp.Or(c.From, "unset"), cmp.Or(c.To, "unset"), c.Reason),
				"", "change it back; only a node that starts afresh can have another")
		}
	}
	// One that is mistyped would otherwise show only at the next boot, and stop that.
	if slices.ContainsFunc(d.changes, func(c config.Change) bool { return strings.HasPrefix(c.Path, "host.waitFor") }) {
		if err := CheckStorage(cfg.Host.WaitFor); err != nil {
			d.object(CodeConfigRefused, "host.waitFor names what is not there now", err.Error(), "provide it first, or correct the path")
		}
	}
	i := slices.IndexFunc(st.Rejected, func(r state.Rejection) bool { return r.Digest == cfg.Digest() })
	if d.objections == nil && d.changes != nil && i >= 0 {
		d.object(CodeConfigRejected, "the config did not work, so the last good one is in force", quote(st.Rejected[i].Cause),
			"correct it, or try it again with 'kubetend apply'")
	}
	if st.Node.Stage == state.Member {
		d.judgeVersion(st)
	}
}

// judgeVersion acts only when the config's version changes, so that the same file
// neither undoes a command nor tries a failed upgrade again.
func (d *desire) judgeVersion(st state.State) {
	switch to, own := d.Asked.Version, d.Config.Version; {
	case to == "" || to == own:
	case to != st.Node.Asked.Version:
		d.changes = append(d.changes, config.Change{Path: "version", From: own, To: to, Effect: config.Upgrades})
		var err error
		if d.route, err = findRoute(d.Parts(), to); err != nil {
			d.objections = slices.Concat(d.objections, problem.From(err, "", ""))
		}
	case st.Upgrade.Phase.Final() && st.Upgrade.Cause == nil:
		d.notes = append(d.notes, problem.Problem{
			Code: CodeConfigOverruled, Severity: problem.Warning,
			Message: fmt.Sprintf("the config's version is %s, and a command has put the node on %s", to, own), Remedy: "set version: " + own,
		})
	}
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
	case d.Digest() != current.Digest() || d.bundle != "":
		return lifecycle.Live
	default:
		return lifecycle.Same
	}
}
