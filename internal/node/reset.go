package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file take a node apart. Each goes by the node's stage, so
// that nothing is removed from a host on which kubetend did not get that far.

func (w *work) removePods(ctx context.Context, _ operation.Progress) error {
	node := w.store.Get().Node
	if node.Stage == state.Untouched {
		return nil
	}
	if node.Runtime.Embedded() {
		return cri.Runtime(node.Runtime).EndContainers()
	}
	client, err := w.dial(node.Runtime)
	if err != nil {
		return err
	}
	if err := client.Healthy(ctx); err != nil {
		// What is left of a runtime of ours is ended when it is removed.
		if !node.Runtime.Managed {
			w.warn("pods and images are left in the host's runtime, which does not answer: " + err.Error())
		}
		return nil
	}
	if node.HasCluster() {
		if err := client.RemovePods(ctx); err != nil {
			return err
		}
	}
	// Only a host that stops being a node gives up its images.
	if node.Runtime.OwnsData || node.HasCluster() && w.action() != lifecycle.DoReset {
		return nil
	}
	return client.Unpin(ctx)
}

// endChildren leaves the pods running.
func (w *work) endChildren(ctx context.Context, _ operation.Progress) error {
	w.stopWatch()
	for _, child := range w.children.All() {
		if err := w.children.Stop(ctx, child.Name); err != nil {
			return err
		}
	}
	return nil
}

func (w *work) stopChildren(ctx context.Context, progress operation.Progress) error {
	if err := w.endChildren(ctx, progress); err != nil {
		return err
	}
	// This ends any container that is left, so that none writes to what is set aside next.
	return cri.Runtime(w.store.Get().Node.Runtime).Remove()
}

func (w *work) setAsideData(context.Context, operation.Progress) error {
	if !w.site.Founded {
		return nil
	}
	// The last good config may be from before such a folder was refused.
	if shelf := ShelfOf(w.site.Config); config.Perishes(string(shelf)) != "" {
		backups, _ := shelf.List() // One that cannot be read has none to save.
		for _, e := range backups {
			if err := host.MoveAside(shelf.Path(e.Name), filepath.Join(layout.BackupDir, e.Name)); err != nil {
				return err
			}
		}
	}
	// An operation that was cut may have left a copy, of either kind.
	other := w.site
	other.Cluster.Replicated = true
	if err := errors.Join(w.driver.Store(w.site).DropRebuilt(), w.driver.Store(other).DropRebuilt()); err != nil {
		return err
	}
	return w.setAside("the cluster's data and keys are kept in ")
}

func (w *work) removeFiles(ctx context.Context, _ operation.Progress) error {
	if !w.site.Founded {
		return nil
	}
	w.forgetCluster()
	return errors.Join(w.driver.Remove(ctx, w.site), podnet.SetAsideAddons(w.driver.Traits().Network.ConfDir, w.asideDir()), podnet.Remove())
}

func (w *work) removeNetworkAndTools(context.Context, operation.Progress) error {
	if w.store.Get().Node.Stage == state.Untouched {
		return nil
	}
	links, err := filepath.Glob(filepath.Join(toolDir, "*"))
	errs := []error{err, podnet.Remove()}
	for _, link := range links {
		if w.ownLink(link) {
			errs = append(errs, durable.Remove(link))
		}
	}
	return errors.Join(errs...)
}

// releaseHost undoes claimHost and the steps between it and the founding.
func (w *work) releaseHost(ctx context.Context) error {
	if err := w.do(ctx, w.removePods, w.stopChildren, w.removeNetworkAndTools); err != nil {
		return err
	}
	return w.store.Update(func(s *state.State) { s.Life = state.Life{} })
}

// removeOwnFiles leaves the state file, which goes with the journal in it, and
// the service until last: it is what finishes a reset or a release that was cut.
func (w *work) removeOwnFiles(ctx context.Context, _ operation.Progress) error {
	if w.action() == lifecycle.DoReset {
		if err := errors.Join(host.Restore(), service.Stock(w.store.Get().Origin.Service).Forsake(ctx)); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(layout.StateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	errs := []error{host.RemoveTree(layout.LogDir)}
	for _, entry := range entries {
		// The folder may be a file system of its own.
		if path := filepath.Join(layout.StateDir, entry.Name()); path != layout.StateFile && entry.Name() != "lost+found" {
			errs = append(errs, host.RemoveTree(path))
		}
	}
	if err := errors.Join(append(errs, durable.SyncFS(layout.StateDir))...); err != nil {
		return err
	}
	return service.Uninstall(ctx)
}
