package ops

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file remove a node's parts. Each checks the node's stage,
// so that it removes only what kubetend has set up.

func dismantle() steps {
	return steps{{Name: "set-aside-data", Do: setAsideData}, {Name: "remove-files", Do: removeFiles}}
}

// removePods keeps the images of a host that stays a node.
func removePods(ctx context.Context, r *Run) error {
	return removePodsAnd(ctx, r, !r.Store.Get().Node.HasCluster())
}

func removePodsAnd(ctx context.Context, r *Run, images bool) error {
	node := r.Store.Get().Node
	if node.Stage == state.Untouched {
		return nil
	}
	if err := r.PodNetwork.DetachProbe(ctx, r.Current().NetworkDirs()); err != nil {
		return err
	}
	if node.Runtime.Embedded() {
		return r.Runtimes.EndContainers(cri.Runtime(node.Runtime))
	}
	client, err := r.Dial(node.Runtime)
	if err != nil {
		return err
	}
	if err := client.Healthy(ctx); err != nil {
		// Removing kubetend's own runtime later ends any remaining pods.
		if !node.Runtime.Managed {
			r.Status.Warn("pods and images are left in the host's runtime, which does not answer: " + err.Error())
		}
		return nil
	}
	if node.HasCluster() {
		if err := client.RemovePods(ctx); err != nil {
			return err
		}
	}
	if node.Runtime.OwnsData || !images {
		return nil
	}
	return client.Unpin(ctx)
}

// endChildren leaves the pods running.
func endChildren(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	for _, child := range r.Children.All() {
		if err := r.Children.Stop(ctx, child.Name); err != nil {
			return err
		}
	}
	return nil
}

func stopChildren(ctx context.Context, r *Run) error {
	if err := endChildren(ctx, r); err != nil {
		return err
	}
	// This kills any remaining container, so that none writes to the data that is set aside next.
	return r.Runtimes.Remove(cri.Runtime(r.Store.Get().Node.Runtime))
}

func setAsideData(_ context.Context, r *Run) error {
	if !r.Node.Founded {
		return nil
	}
	// Move backups out of a folder that is about to be deleted. The last good
	// config may be older than the rule that refuses such folders.
	if dir := backups.DirOn(r.Disk, r.Node.Config); config.Perishes(dir.Name) != "" {
		backups, _ := dir.List() // An unreadable folder has no backups to save.
		for _, e := range backups {
			if err := r.Storage.Move(dir.Path(e.Name), filepath.Join(layout.BackupDir, e.Name)); err != nil {
				return err
			}
		}
	}
	// An interrupted operation may have left a rebuilt copy of either kind of datastore.
	other := *r.Node
	other.Cluster.Replicated = true
	if err := errors.Join(r.Driver.Store(*r.Node).DropRebuilt(), r.Driver.Store(other).DropRebuilt()); err != nil {
		return err
	}
	return setAside(r, "the cluster's data and keys are kept in ")
}

func removeFiles(ctx context.Context, r *Run) error {
	if !r.Node.Founded {
		return nil
	}
	forgetCluster(r)
	return errors.Join(r.Driver.Remove(ctx, *r.Node), r.PodNetwork.SetAsideAddons(r.Driver.Folders().Network.ConfDir, asideDir(r)), r.PodNetwork.Remove())
}

func removeNetworkAndTools(_ context.Context, r *Run) error {
	if r.Store.Get().Node.Stage == state.Untouched {
		return nil
	}
	return errors.Join(r.PodNetwork.Remove(), r.Programs.Unlink(r.Driver.Tools(*r.Node)))
}

// removeOwnFiles keeps the state file, which is deleted when the journal is cleared. It removes
// the service last, because the service is what resumes an interrupted reset or release.
func removeOwnFiles(ctx context.Context, r *Run) error {
	entries, err := r.Disk.ReadDir(layout.StateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	errs := []error{r.Storage.RemoveTree(layout.LogDir)}
	for _, entry := range entries {
		// The folder may be a file system of its own.
		if path := filepath.Join(layout.StateDir, entry.Name()); path != layout.StateFile && entry.Name() != "lost+found" {
			errs = append(errs, r.Storage.RemoveTree(path))
		}
	}
	if err := errors.Join(append(errs, r.Storage.Flush(layout.StateDir))...); err != nil {
		return err
	}
	return r.Init.Uninstall(ctx)
}

// retireFiles removes the node's files, once those that matter are safe in dir.
func retireFiles(ctx context.Context, r *Run, dir string) error {
	if err := r.Driver.SetAside(*r.Node, dir); err != nil {
		return err
	}
	return removeFiles(ctx, r)
}

// savedDir is where a join keeps the cluster that the node had.
func savedDir(r *Run) string { return asideDir(r) + "-saved" }

// saveCluster retires the node's own cluster: its data, keys and kubeconfigs together.
func saveCluster(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	if err := retireFiles(ctx, current(r), savedDir(r)); err != nil {
		return err
	}
	r.Status.Notice("the cluster that this node had is kept in " + savedDir(r))
	return nil
}

func putBack(r *Run, saved state.Saved) error {
	if err := r.Driver.PutBack(member.NodeOf(saved.Life), saved.Dir); err != nil {
		return err
	}
	return r.Storage.RemoveEmptyTree(saved.Dir)
}

// forgetCluster drops what is known of a cluster that the node is no longer in.
func forgetCluster(r *Run) {
	r.Status.ForgetCluster()
	r.Started.SetNetwork(podnet.Network{})
}
