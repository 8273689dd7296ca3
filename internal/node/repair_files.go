package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeFilesDamaged is the problem of generated files that are gone or cannot be trusted.
const CodeFilesDamaged problem.Code = "files-damaged"

func (n *Node) findDamagedState(context.Context) error {
	if paths := n.store.Damaged(); paths != nil {
		return &problem.Problem{
			Code: state.CodeDamaged, Severity: problem.Warning, Message: "kubetend's state is gone or damaged in " + strings.Join(paths, " and "),
			Remedy: "make room on that disk; the node goes by the state that it has in memory or in the other file",
		}
	}
	return nil
}

func (n *Node) rewriteState(context.Context) (string, error) {
	aside := layout.Aside(time.Now(), "state")
	return "wrote it again", errors.Join(distro.SetAside(n.store.Damaged(), aside), n.store.Update(func(*state.State) {}))
}

func (n *Node) findDamagedFiles(context.Context) error {
	w := n.current()
	// What cannot be rendered again is for a start, or the datastore's check, to name.
	damaged, _ := w.driver.Damaged(w.site, true)
	if damaged == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeFilesDamaged, Severity: problem.Error, Message: "files are missing or cannot be trusted: " + strings.Join(damaged, ", "),
		Remedy: "kubetend replaces them by itself; if that has failed, do as the evidence says",
	}
}

// verifyFiles replaces what the node needs to start. While it runs, that is left
// to the check, which has a budget and can be switched off.
func (w *work) verifyFiles(ctx context.Context, progress operation.Progress) error {
	damaged, err := w.driver.Damaged(w.site, w.store.Get().Node.Stage == state.Member)
	if err != nil || damaged == nil || w.action().OnlyWaits() && w.mainRuns() && !w.lockedOut(w.store.Get()) {
		return err
	}
	err = w.replace(ctx, damaged, progress)
	// Much of the node works without the key of a CA.
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == distro.CodeAuthority && w.action().OnlyWaits() {
		w.warn(p.Message)
		return nil
	} else if err != nil {
		return err
	}
	w.repaired = true
	w.tellRepair(checkFiles, "files are missing or cannot be trusted: "+strings.Join(damaged, ", "), "replaced them, and kept the old in "+w.asideDir())
	return w.stopMain(ctx, progress)
}

func (w *work) replaceDamaged(ctx context.Context, progress operation.Progress) error {
	// A datastore that is gone has its own check.
	damaged, _ := w.driver.Damaged(w.site, true)
	if damaged == nil {
		return nil
	}
	if err := w.replace(ctx, damaged, progress); err != nil {
		p := problem.From(err, operation.StepFailed, "")[0]
		p.Evidence = strings.TrimSpace(p.Evidence + "\n" + p.Remedy)
		return &p
	}
	return nil
}

func (w *work) replace(ctx context.Context, damaged []string, progress operation.Progress) error {
	err := w.render(ctx, progress)
	if lack, ok := errors.AsType[*problem.Problem](err); ok {
		var keys distro.Keys
		switch lack.Code {
		case distro.CodeAuthority, distro.CodeEncryptionKey:
			keys = w.keysFromBackup(damaged)
		case distro.CodeCredentials:
			if keys, err = w.enrollAgain(ctx); err != nil {
				lack.Evidence += "\n" + err.Error()
			}
		}
		if err = lack; len(keys) > 0 {
			w.site.Keys = keys
			err = w.render(ctx, progress)
		}
	}
	if err != nil {
		return err
	}
	for _, path := range damaged {
		if err := host.MoveAside(path, filepath.Join(w.asideDir(), path)); err != nil {
			return err
		}
	}
	w.locked(func() { w.mended = time.Now() })
	return w.files.Install(w.site)
}

// readBackup checks one of the node's own, unless it is encrypted.
func (n *Node) readBackup(name string) (backup.Contents, error) {
	file, err := os.Open(ShelfOf(n.store.Get().Node.Config).Path(name))
	if err != nil {
		return backup.Contents{}, err
	}
	defer file.Close()
	return backup.Read(file, nil, io.Discard)
}

// keysFromBackup returns those at the paths, from the newest backup that can be read.
func (w *work) keysFromBackup(paths []string) distro.Keys {
	own, _ := w.ownBackups(w.store.Get())
	for _, e := range slices.Backward(own) {
		contents, err := w.readBackup(e.Name)
		if err != nil {
			continue
		}
		keys := distro.Keys{}
		for _, path := range paths {
			if key, has := contents.Files[backedUpKeys+path]; has {
				keys[path] = key
			}
		}
		w.notice("taking the cluster's keys from the backup " + e.Name)
		return keys
	}
	return nil
}

// enrollAgain gets a worker new credentials with the last token that it was given.
func (w *work) enrollAgain(ctx context.Context) (distro.Keys, error) {
	t, err := token.Parse(string(cmp.Or(w.store.Get().Intent.Token, w.site.Config.Join.Token)))
	if err != nil || t.Cluster != w.site.Cluster.ID {
		return nil, errors.New("the node has no token for its cluster")
	}
	t.Endpoints = append(t.Endpoints, w.site.PeerAPIs()...)
	api, record, err := contact(ctx, t)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	// A token never brings back a node that has been removed.
	node, _, err := cluster.GetNode(ctx, api, w.site.Config.Name)
	if err = cmp.Or(err, w.oust(w.judgeByAPI(cluster.View{Record: record, Nodes: []cluster.Node{node}}))); err != nil {
		return nil, err
	}
	return w.driver.Enroll(ctx, w.site, t, api)
}

// lockedOut reports whether the node is a worker with no credentials to use.
func (n *Node) lockedOut(st state.State) bool {
	if st.Node.Stage != state.Member || st.Node.Config.Role.Votes() {
		return false
	}
	_, err := n.kube.Get(driverOf(st.Node.Config).Access(siteOf(st.Life)))
	return err != nil
}

// clearKubeletState has each start of the main process first move aside the
// checkpoints on which the last one has died, as after a change of policy or of CPUs.
func (w *work) clearKubeletState(main supervisor.Spec) supervisor.Spec {
	next := main.Clear
	main.Clear = func() (err error) {
		stale := strings.Contains(w.children.Status(main.Name).LastOutput, "could not restore state from checkpoint")
		if stale && w.allowRepair(checkKubeletState) == nil && w.charge(checkKubeletState) {
			if err = distro.SetAside(distro.KubeletState(), w.asideDir()); err == nil {
				w.tellRepair(checkKubeletState, "kubelet cannot use its record of CPUs or memory", "moved that to "+w.asideDir())
			}
		}
		if next != nil {
			err = errors.Join(err, next())
		}
		return err
	}
	return main
}
