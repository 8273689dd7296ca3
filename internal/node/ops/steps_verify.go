package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file replace files that are gone or cannot be trusted.

// verifyFiles replaces damaged files that the node needs to start. On a running
// node it leaves that to the files check, which has a budget and can be disabled.
func verifyFiles(ctx context.Context, r *Run) error {
	damaged, err := r.Driver.Damaged(*r.Node, r.Store.Get().Node.Stage == state.Member)
	if err != nil || damaged == nil || r.OnlyWaits && r.MainRuns() && !r.LockedOut(r.Store.Get()) {
		return err
	}
	err = replaceFiles(ctx, r, damaged)
	// Much of the node works without the key of a CA.
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == distro.CodeAuthority && r.OnlyWaits {
		r.Status.Warn(p.Message)
		return nil
	} else if err != nil {
		return err
	}
	r.Repaired = true
	r.Repairs.Tell(repair.Files, "files are missing or cannot be trusted: "+strings.Join(damaged, ", "), "replaced them, and kept the old in "+asideDir(r))
	return stopMain(ctx, r)
}

func replaceDamaged(ctx context.Context, r *Run) error {
	// The datastore check handles a missing datastore.
	damaged, _ := r.Driver.Damaged(*r.Node, true)
	if damaged == nil {
		return nil
	}
	if err := replaceFiles(ctx, r, damaged); err != nil {
		p := problem.From(err, operation.StepFailed, "")[0]
		p.Evidence = strings.TrimSpace(p.Evidence + "\n" + p.Remedy)
		return &p
	}
	return nil
}

func replaceFiles(ctx context.Context, r *Run, damaged []string) error {
	err := render(ctx, r)
	if lack, ok := errors.AsType[*problem.Problem](err); ok {
		var keys distro.Keys
		switch lack.Code {
		case distro.CodeAuthority, distro.CodeEncryptionKey:
			keys = keysFromBackup(r, damaged)
		case distro.CodeCredentials:
			if keys, err = enrollAgain(ctx, r); err != nil {
				lack.Evidence += "\n" + err.Error()
			}
		}
		if err = lack; len(keys) > 0 {
			r.Node.Keys = keys
			err = render(ctx, r)
		}
	}
	if err != nil {
		return err
	}
	for _, path := range damaged {
		if err := r.Storage.Move(path, filepath.Join(asideDir(r), path)); err != nil {
			return err
		}
	}
	r.Status.NoteFilesReplaced()
	return r.Member.Files.Install(*r.Node)
}

// keysFromBackup returns the keys at the given paths from the newest readable backup.
func keysFromBackup(r *Run, paths []string) distro.Keys {
	own, _ := r.Backups.Own(r.Store.Get())
	for _, e := range slices.Backward(own) {
		contents, err := r.Backups.Read(e.Name)
		if err != nil {
			continue
		}
		keys := distro.Keys{}
		for _, path := range paths {
			if key, has := contents.Files[backups.KeysDir+path]; has {
				keys[path] = key
			}
		}
		r.Status.Notice("taking the cluster's keys from the backup " + e.Name)
		return keys
	}
	return nil
}

// enrollAgain gets a worker new credentials with the last token that it was given.
func enrollAgain(ctx context.Context, r *Run) (distro.Keys, error) {
	t, err := token.Parse(string(cmp.Or(r.Store.Get().Intent.Token, r.Node.Config.Join.Token)))
	if err != nil || t.Cluster != r.Node.Cluster.ID {
		return nil, errors.New("the node has no token for its cluster")
	}
	t.Endpoints = append(t.Endpoints, r.Node.PeerAPIs()...)
	api, record, err := member.Contact(ctx, r.Dialer, t)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	// A token never brings back a node that has been removed.
	node, _, err := cluster.GetNode(ctx, api, r.Node.Config.Name)
	if err = cmp.Or(err, r.Member.NoteRemoval(r.Member.JudgeByAPI(cluster.View{Record: record, Nodes: []cluster.Node{node}}))); err != nil {
		return nil, err
	}
	return r.Driver.Enroll(ctx, *r.Node, t, api)
}

// clearKubeletState makes each start of the main process first move aside kubelet's checkpoints,
// if they made the previous run fail. That happens after a change of policy or of CPUs.
func clearKubeletState(r *Run, main supervisor.Spec) supervisor.Spec {
	next := main.Clear
	main.Clear = func() (err error) {
		stale := strings.Contains(r.Children.Status(main.Name).LastOutput, "could not restore state from checkpoint")
		if stale && r.Repairs.Allow(repair.KubeletState) == nil && r.Repairs.Charge(repair.KubeletState) {
			if err = r.Storage.SetAside(distro.KubeletState(), asideDir(r)); err == nil {
				r.Repairs.Tell(repair.KubeletState, "kubelet cannot use its record of CPUs or memory", "moved that to "+asideDir(r))
			}
		}
		if next != nil {
			err = errors.Join(err, next())
		}
		return err
	}
	return main
}

// setAsideStrays needs kubelet to be stopped. One that runs would take the removal of the copy for that of the pod.
func setAsideStrays(r *Run) error {
	strays := r.Member.StrayManifests()
	if allowed := r.Repairs.Allow(repair.StrayManifests) == nil; len(strays) == 0 || !allowed {
		return nil
	}
	// They are the operator's files, so they do not go where a repair's are deleted in time.
	dir := layout.Aside(time.Now(), "edits")
	r.Status.Notice(fmt.Sprintf("moved %s to %s, because kubelet would run it in place of the control plane's own manifest", strings.Join(strays, ", "), dir))
	return r.Storage.SetAside(strays, dir)
}
