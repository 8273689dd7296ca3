package backups

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host/aside"
)

// This file looks after the data that has been set aside.

// CodeAsideInUse refuses to delete what the node may still go back to.
const CodeAsideInUse problem.Code = "aside-in-use"

const asideRound = 5 * time.Second

// Aside lists what has been set aside on this host, without the sizes.
func (k *Keeper) Aside() []aside.Entry {
	return k.Storage.Aside(append(k.Volumes.AsideDirs(k.Store.Get().Node.Config), layout.AsideDir)...)
}

// AsideUse says what the node still needs an entry for, or returns "".
func (k *Keeper) AsideUse(e aside.Entry) string {
	st := k.Store.Get()
	switch op := st.Operation; {
	case slices.Contains(e.Paths, st.Saved.Dir), slices.Contains(e.Paths, op.Restore.Dir):
		return "'kubetend leave' brings this cluster back"
	case op.Name != "" && strings.HasPrefix(e.Name, filepath.Base(layout.Aside(op.Started, op.Name))):
		return "the " + op.Name + " that is under way may need it"
	}
	return ""
}

// AsideTotal returns the number and size of the entries, as last measured.
func (k *Keeper) AsideTotal() (total aside.Total) {
	k.locked(func() { total = k.aside })
	return total
}

// KeepAside deletes the entries that have expired, and measures the rest, until ctx is done.
func (k *Keeper) KeepAside(ctx context.Context) {
	sizes := map[string]int64{}
	wait.UntilWithContext(ctx, func(context.Context) {
		// An entry grows only during its operation, so it is measured once.
		if k.Store.Get().Operation.Name != "" {
			return
		}
		for _, e := range aside.Expired(k.Aside()) {
			if e.Delete() == nil {
				k.Status.Notice("deleted " + e.Paths[0] + ", which held only files that a repair replaced")
			}
		}
		var total aside.Total
		measured := map[string]int64{}
		for _, e := range k.Aside() {
			size, known := sizes[e.Name]
			if !known {
				size = e.Measure()
			}
			measured[e.Name], total.Entries, total.Size = size, total.Entries+1, total.Size+size
		}
		sizes = measured
		k.locked(func() { k.aside = total })
	}, asideRound)
}
