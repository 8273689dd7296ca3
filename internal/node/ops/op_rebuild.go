package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// rebuildOp makes the state anew on a node that has lost both copies of it. The node's files say
// enough to start it as it is, and its cluster then knows the rest. It changes neither.
func rebuildOp() Definition {
	return Definition{
		Name: lifecycle.DoRebuild, Options: Options{OnlyWaits: true}, NeedsStart: true,
		Begin: aimAtConfig,
		Steps: func(r *Run) steps {
			return retryOnFailure(
				steps{{Name: "recognize-node", Do: recognizeNode}},
				prepare(), runtimeSteps(r),
				steps{{Name: "start-" + r.Driver.Main(), Do: startMain, Rerun: true}, {Name: "wait-api", Do: waitAPI, Rerun: true}},
				commitStep(commitRebuilt),
			)
		},
		// Until the node is recognized, a new config may say what was missing.
		Outdated: func(r *Run, _ desired.Config, unwanted bool) bool { return unwanted && !r.Node.Founded },
	}
}

func recognizeNode(ctx context.Context, r *Run) error {
	id, _ := r.Drivers.Recognize(r.Entry.Target.Config)
	cfg := &r.Entry.Target.Config
	version, err := installedVersion(r, id.ControlPlane)
	if err != nil {
		return err
	}
	cfg.Name, cfg.API.Port, cfg.Version = id.Name, cmp.Or(id.Port, cfg.API.Port), version
	if cfg.Role == "" || cfg.Role.Votes() != id.Votes {
		cfg.Role = map[bool]config.Role{true: config.ControlPlane, false: config.Worker}[id.Votes]
	}
	r.Entry.Target.SetParts(state.Parts{Kubelet: cfg.Version, ControlPlane: id.ControlPlane, Datastore: id.ControlPlane}.With(cfg.Version))
	membership := state.Membership{Replicated: id.Replicated, Servers: state.Servers{}}
	// Without the proxy's list, a worker has only the token that it may have kept.
	if t, err := token.Parse(string(cfg.Join.Token)); err == nil && id.Servers == nil {
		id.Servers = t.Endpoints
	}
	for _, address := range id.Servers {
		membership.Servers[address] = state.Server{API: address}
	}
	r.Node.Config, r.Node.ComponentVersions, r.Node.Cluster = *cfg, r.Entry.Target.ComponentVersions, membership
	if err := errors.Join(r.Member.ChooseRuntime(ctx), r.Member.ChooseAddresses()); err != nil {
		return err
	}
	if id.Addresses != nil {
		r.Node.Addresses[0] = id.Addresses[0]
	}
	// A runtime that answers may be a child of the last daemon.
	r.Member.Runtime.Managed = r.Member.Runtime.Managed || r.Children.Status(string(r.Member.Runtime.Kind)).Running
	// If the programs are lost too, kubetend's may have written the data, and the host's may be too old for it.
	r.Member.Runtime.OwnPrograms = r.Member.Runtime.Managed && r.Member.Runtime.Kind == config.Containerd && len(r.Artifacts.Staged()) == 0
	r.Node.Founded = true
	return r.Store.Update(func(s *state.State) {
		recordNode(r, s, state.Founded)
		// Without its reservations, kubelet would evict the pods of a node whose disk is 90% full.
		s.Cluster, s.Operation, s.Reserves = membership, r.Entry, true
	})
}

// installedVersion returns the version of the main program. It never guesses, as the node may
// also have a version that it has only prepared, or has gone back from.
func installedVersion(r *Run, controlPlane string) (string, error) {
	staged := r.Artifacts.Staged()
	if version := cmp.Or(r.Programs.Linked(r.Driver.Main()), controlPlane); version != "" {
		return version, nil
	} else if len(staged) == 1 {
		return staged[0], nil
	} else if asked := r.Entry.Target.Asked.Version; asked != "" {
		return asked, nil
	}
	return "", &problem.Problem{
		Code: state.CodeDamaged, Severity: problem.Error, Message: "kubetend's state is lost, and nothing on the host tells which version of Kubernetes it ran",
		Remedy: "set version in the config to the one that 'kubectl get nodes' shows for this node",
	}
}

// commitRebuilt takes the node's place in its cluster from the record and the Node.
func commitRebuilt(ctx context.Context, r *Run) error {
	var view cluster.View
	err := r.Member.WithAPI(ctx, func(api *kube.Connection) (err error) {
		view, err = cluster.Look(ctx, api)
		return err
	})
	target := &r.Entry.Target
	own, _ := view.Node(target.Config.Name)
	if err != nil {
		return err
	} else if own.Instance == "" || !slices.Contains(own.Addresses, r.Node.Addresses[0]) && own.Ready {
		return &problem.Problem{
			Code: state.CodeDamaged, Severity: problem.Error, Message: "kubetend's state is lost, and the cluster has no Node " + target.Config.Name + " at this host's address to rebuild it from",
			Remedy: "run 'kubetend reset', which sets the node's data aside, and join the host again",
		}
	}
	membership := state.Membership{ID: view.ID, Instance: own.Instance, Replicated: r.Node.Cluster.Replicated, Followed: view.Target.Serial, Others: view.HasOthers(own.Name)}
	if target.Config.Role.Votes() {
		releases := view.Releases[own.Name]
		target.SetParts(state.Parts{Kubelet: target.Config.Version, ControlPlane: releases.ControlPlane, Datastore: releases.Datastore}.With(target.Config.Version))
		target.Config.Role, membership.Epoch = own.Role, view.Epoch.Number
	}
	cluster.Learn(&membership, view.Record)
	if target.Config, err = target.Config.In(view.Shared); err != nil {
		return err
	}
	r.Node.Config, r.Node.Cluster = target.Config, membership
	r.Status.Warn("the state was lost, and has been rebuilt; settings that the config's files no longer have are back at their defaults")
	return commitAnd(ctx, r, func(s *state.State) { s.Cluster, s.HostSettings = membership, r.Member.HostSettings() })
}
