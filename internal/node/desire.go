package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/release"
	"github.com/kubetend/kubetend/internal/state"
)

// Why a config is not in force, or a host is left alone.
const (
	CodeConfigInvalid  problem.Code = "config-invalid"
	CodeConfigMissing  problem.Code = "config-missing"
	CodeConfigRefused  problem.Code = "config-refused"
	CodeConfigRejected problem.Code = "config-rejected"
	CodeForeign        problem.Code = "foreign-node"
)

// desire is the config that the node should have.
type desire struct {
	state.Settings
	// known is false if there is no usable config and no last good one.
	known  bool
	bundle string
	// changes lead from the config in force to the input, usable or not.
	changes    []config.Change
	difference lifecycle.Difference
	// objections say why the input was passed over.
	objections problem.List
}

// desire weighs the input against the state. An input that cannot be used
// leaves the last good config in force.
func (n *Node) desire(input Input, st state.State) desire {
	d := desire{bundle: n.pendingBundle(st)}
	lastGood, hasLastGood := st.Node.Settings, st.Node.HasCluster()
	if st.Operation.Name != "" && !st.Operation.Undoing {
		lastGood, hasLastGood = st.Operation.Target, true
	}

	cfg := input.Config
	switch {
	case input.Err != nil:
		d.objections = problem.List{*invalid(input.Err)}
	case !input.FromFile && hasLastGood && lastGood.FromFile:
		d.object(CodeConfigMissing, layout.ConfigFile+" is gone", "", "put it back, or install another with 'kubetend apply -f'")
	default:
		if err := resolve(&cfg, st, d.bundle); err != nil {
			d.objections = problem.From(err, CodeConfigInvalid, "correct the config")
		} else {
			d.judge(cfg, st)
		}
	}

	d.Settings, d.known = state.Settings{Config: cfg, FromFile: input.FromFile}, true
	if d.objections != nil {
		d.Settings, d.known = lastGood, hasLastGood
	}
	if st.Node.Stage == state.Member {
		d.difference = difference(config.Diff(st.Node.Config, d.Config), d.bundle)
	}
	return d
}

func (d *desire) object(code problem.Code, message, evidence, remedy string) {
	d.objections = append(d.objections, problem.Problem{Code: code, Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy})
}

func (d *desire) judge(cfg config.Config, st state.State) {
	if !st.Node.HasCluster() {
		if cfg.Role != config.ControlPlane {
			d.object(CodeConfigRefused, "role: a "+string(cfg.Role)+" needs a cluster to join, and this release cannot join one", "", "set role: control-plane")
		}
		return
	}
	d.changes = config.Diff(st.Node.Config, cfg)
	for _, c := range d.changes {
		if c.Effect == config.Refused {
			d.object(CodeConfigRefused, fmt.Sprintf("%s cannot change from %s to %s: %s", c.Path, cmp.Or(c.From, "unset"), cmp.Or(c.To, "unset"), c.Reason),
				"", "change it back; only 'kubetend reset' and a new cluster can have another")
		}
	}
	if d.objections == nil && d.changes != nil && st.Rejected.Digest == cfg.Digest() {
		d.object(CodeConfigRejected, "the config did not work, so the last good one is in force", quote(st.Rejected.Cause),
			"correct it, or try it again with 'kubetend apply'")
	}
}

func quote(problems problem.List) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, strings.TrimSpace(p.Message+"\n"+p.Evidence))
	}
	return strings.Join(lines, "\n")
}

func difference(changes []config.Change, bundle string) lifecycle.Difference {
	switch {
	case slices.ContainsFunc(changes, func(c config.Change) bool { return c.Effect != config.Live }):
		return lifecycle.NeedsRestart
	case len(changes) > 0 || bundle != "":
		return lifecycle.Live
	default:
		return lifecycle.Same
	}
}

// resolve fills in the name and the version. Once there is a cluster, neither
// moves by itself.
func resolve(cfg *config.Config, st state.State, bundlePath string) error {
	if st.Node.HasCluster() {
		cfg.Name, cfg.Version = cmp.Or(cfg.Name, st.Node.Config.Name), cmp.Or(cfg.Version, st.Node.Config.Version)
		return nil
	}
	if path := cmp.Or(bundlePath, cfg.Artifacts.Bundle); cfg.Version == "" && path != "" {
		manifest, err := bundle.Inspect(path)
		// An unfinished first boot may have copied the bundle before its medium went.
		if cfg.Version = cmp.Or(manifest.Version, st.Operation.Target.Config.Version); cfg.Version == "" {
			return err
		}
	}
	cfg.Version = cmp.Or(cfg.Version, release.NewestKubernetes)
	if cfg.Name != "" {
		return nil
	}
	hostname, errHostname := os.Hostname()
	name, err := host.NodeName(cmp.Or(cfg.Host.Hostname, hostname))
	cfg.Name = name
	return errors.Join(errHostname, err)
}

// observe looks at the node. A job knows by itself whether it is settled.
func (n *Node) observe(st state.State, d desire) lifecycle.Observed {
	have := lifecycle.Observed{Standing: lifecycle.Fresh, Pending: lifecycle.Action(st.Operation.Name)}
	switch {
	case st.Node.Stage == state.Member:
		have.Standing = lifecycle.Member
	case st.Node.HasCluster():
		have.Standing = lifecycle.Partial
	case n.driver.Traces(d.Config) != nil:
		have.Standing = lifecycle.Foreign
	case st.Node.Stage == state.Claimed:
		have.Standing = lifecycle.Partial
	}
	have.PendingOutdated = have.Pending != lifecycle.Nothing && !st.Operation.Undoing &&
		(st.Operation.Target.Config.Digest() != d.Config.Digest() || d.bundle != "" && d.bundle != st.Operation.Bundle)
	return have
}

// refusal explains why Classify has refused.
func (n *Node) refusal(d desire, have lifecycle.Observed) problem.List {
	if have.Standing != lifecycle.Foreign {
		return d.objections
	}
	return problem.List{{
		Code: CodeForeign, Severity: problem.Error,
		Message:  "this host has a cluster that kubetend did not make, so it is left alone",
		Evidence: strings.Join(n.driver.Traces(d.Config), "\n"),
		Remedy:   "if that cluster is no longer wanted, remove it with the tool that made it, such as 'kubeadm reset'",
	}}
}

// Offer tells the node of a bundle to take its artifacts from. An empty path
// offers none. Before the node is a member, the offer is stored, which also
// marks kubetend as installed.
func (n *Node) Offer(path string) error {
	st := n.store.Get()
	if st.Node.Stage != state.Member {
		return n.store.Update(func(s *state.State) { s.Bundle = cmp.Or(path, s.Bundle) })
	}
	if path == "" {
		return nil
	}
	manifest, err := bundle.Inspect(path)
	if err == nil && !n.artifacts.Holds(manifest) {
		n.locked(func() { n.bundle = path })
	}
	return err
}

func (n *Node) pendingBundle(st state.State) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.bundle, st.Bundle)
}

// Goal identifies what a reconcile with this input would aim at.
func (n *Node) Goal(input Input) string {
	return fmt.Sprint(input.Config.Digest(), input.FromFile, input.Err, n.pendingBundle(n.store.Get()))
}
