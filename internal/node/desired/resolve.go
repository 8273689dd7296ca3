package desired

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// This file fills in what the files leave open.

// Resolve fills in the name, the version, the role and the cluster's settings.
// Once the node has a cluster, its name, version and role never change implicitly.
func (d *Config) Resolve(st state.State, deps *member.Deps) (err error) {
	cfg, was := &d.Config, st.Node.Config
	cfg.Name = cmp.Or(cfg.Name, was.Name)
	if cfg.Role == "" {
		cfg.Role = config.ControlPlane
		if d.Move == lifecycle.MoveIn && d.Token.Kind == token.Worker || d.Move == lifecycle.Stay && was.Role == config.Worker && st.Node.HasCluster() {
			cfg.Role = config.Worker
		}
	}
	if cfg.Role == config.Worker && len(cfg.Addons) > 0 {
		return &problem.Problem{Code: CodeConfigInvalid, Severity: problem.Error, Message: "addons: a worker has no right to install add-ons", Remedy: config.WorkerAddonsFix}
	}
	if st.Node.HasCluster() {
		cfg.Version = cmp.Or(cfg.Version, was.Version)
		if st.Node.Stage == state.Member && d.Move == lifecycle.Stay {
			// Only the stages of an upgrade change the version.
			d.SetParts(st.Node.Parts())
			return d.takeShared(st)
		}
		return d.foundShared(st)
	}
	if err := d.foundShared(st); err != nil {
		return err
	}

	if path := cmp.Or(d.Bundle, cfg.Artifacts.Bundle); cfg.Version == "" && path != "" {
		manifest, err := deps.Artifacts.Inspect(path)
		// An unfinished first boot may have copied the bundle before its medium was removed.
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
	if d.Move == lifecycle.Stay {
		cfg.Version = cmp.Or(cfg.Version, was.Version, cfg.Distribution.DefaultVersion())
	}
	if cfg.Name == "" {
		cfg.Name, err = DefaultName(deps.Host, *cfg)
	}
	return err
}

// DefaultName returns the name of a node whose config has none.
func DefaultName(h member.Host, cfg config.Config) (string, error) {
	hostname, errHostname := h.Hostname()
	name, err := host.NodeName(cmp.Or(cfg.Host.Hostname, hostname))
	return name, errors.Join(errHostname, err)
}

// foundShared sets the cluster-wide settings of a node that founds a cluster.
func (d *Config) foundShared(st state.State) (err error) {
	if d.Move != lifecycle.Stay || st.Adopting {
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
		// If EVE falls back to its earlier image, kube-init must be able to read the Secrets.
		*encrypt = !d.Config.EVE.Enabled
	}
	return nil
}

// SharedAfter returns the cluster's settings as they are once this control plane has applied the asked config.
func SharedAfter(shared config.Shared, asked config.Config, st state.State) config.Shared {
	if shared = shared.With(asked, st.Node.Asked); st.Reapply {
		return shared.WithAll(asked)
	}
	return shared
}

// takeShared gives the config the cluster's settings, with what this control
// plane's files have changed in them.
func (d *Config) takeShared(st state.State) (err error) {
	shared, own := st.Cluster.Shared, d.Asked
	remedy := "make the config agree, or leave those keys out; a worker cannot change them"
	if own.Role = d.Config.Role; st.Node.Config.Role.Votes() {
		shared = SharedAfter(shared, d.Asked, st)
		remedy = "make the config agree, or leave those keys out; 'kubetend apply' gives the cluster this node's values, where they can change"
	}
	if keys := own.Overruled(shared); len(keys) > 0 {
		d.Notes = append(d.Notes, problem.Problem{
			Code: CodeConfigOverruled, Severity: problem.Warning,
			Message: "the cluster has other values than this node's config, and they are in force: " + strings.Join(keys, ", "), Remedy: remedy,
		})
	}
	d.Config, err = d.Config.In(shared)
	return err
}

// CodeWorkerIgnores is the note on cluster-wide keys in a worker's config.
const CodeWorkerIgnores problem.Code = "config-ignored"

// Ignored returns a warning about the keys that a worker ignores, if its config has any.
func (d Config) Ignored() problem.List {
	own := d.Asked
	if own.Role = d.Config.Role; own.Role != config.Worker || own.ClusterKeys() == nil {
		return nil
	}
	return problem.List{{
		Code: CodeWorkerIgnores, Severity: problem.Warning, Message: "a worker ignores these keys, which belong to the cluster: " + strings.Join(own.ClusterKeys(), ", "),
		Remedy: "set them on a control plane",
	}}
}
