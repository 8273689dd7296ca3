package node

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/aside"
)

// This file turns on the encryption of Secrets in a cluster that has some, and names what still has them in clear.

// CodeClearSecrets is the problem of files from before Secrets were encrypted.
const CodeClearSecrets problem.Code = "secrets-in-clear"

// recordEncryption notes when this API server has begun to encrypt, and any reason for which no upgrade may have it do so.
func (w *work) recordEncryption(r *cluster.Record) {
	st, cfg, asked := w.store.Get(), w.site.Config, w.entry.Target.Asked
	if w.action() == lifecycle.DoReconfigure && cfg.Secrets.EncryptAtRest && !st.Node.Config.Secrets.EncryptAtRest ||
		w.action() == lifecycle.DoRestore && !w.entry.Cluster.ClearUntil.IsZero() {
		r.ClearUntil = time.Now().UTC()
	}
	refused := asked.Gives(config.KeyEncryptAtRest) && !asked.Secrets.EncryptAtRest
	r.StaysClear = r.StaysClear || !cfg.Secrets.EncryptAtRest && (refused || st.Origin.Name != "" || cfg.EVE.Enabled)
}

// encryptAfterUpgrade has a cluster from before that default follow it. Each control plane then changes in its turn.
func (w *work) encryptAfterUpgrade(r *cluster.Record) {
	encrypter, can := w.driver.(distro.Encrypter)
	if w.recordEncryption(r); can && !r.StaysClear && len(w.store.Get().Upgrade.Onward) == 0 && encrypter.MayEncrypt(w.site) {
		r.Shared = maps.Collect(maps.All(r.Shared))
		r.Shared[config.KeyEncryptAtRest] = json.RawMessage("true")
	}
}

// clearTextWatch finds the files that still have Secrets in clear. It deletes none.
type clearTextWatch struct {
	*Node
	// holds has the verdict on each file that was read since the time in until.
	holds map[string]bool
	until time.Time
}

func (c *clearTextWatch) find(context.Context) error {
	w, st := c.current(), c.store.Get()
	until := st.Cluster.ClearUntil
	if until.IsZero() || !st.Node.Config.Secrets.EncryptAtRest || !w.hasMember() {
		return nil
	}
	if !until.Equal(c.until) {
		c.holds, c.until = map[string]bool{}, until
	}
	var paths []string
	add := func(path string, holds func() bool) {
		if _, known := c.holds[path]; !known {
			c.holds[path] = holds()
		}
		if c.holds[path] {
			paths = append(paths, path)
		}
	}
	for _, log := range w.driver.Datastore(w.site).Logs() {
		// One that cannot be read may have some.
		add(log, func() bool { found, err := etcd.HoldsClearSecret(log); return found || err != nil })
	}
	own, _ := c.ownBackups(st)
	for _, e := range own {
		// A backup's time is cut to the second.
		add(ShelfOf(st.Node.Config).Path(e.Name), func() bool { return !e.Encrypted && e.Created.Before(until.Truncate(time.Second)) })
	}
	for _, e := range aside.List(layout.AsideDir) {
		add(e.Paths[0], func() bool { return e.Created.Before(until) && e.Holds("member") })
	}
	if paths == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeClearSecrets, Severity: problem.Warning, Evidence: strings.Join(paths, "\n"),
		Message: "Secrets are encrypted now, and files from before that still have them in clear",
		Remedy: "delete the backups that you no longer need, also from any bucket, and use 'kubetend aside delete'; " +
			"never delete etcd's .wal files, which it drops by itself as it writes new ones",
	}
}

// nameClearText tells whoever follows the operation that has turned encryption on.
func (w *work) nameClearText(ctx context.Context) {
	if err := (&clearTextWatch{Node: w.Node}).find(ctx); err != nil {
		w.warn(quote(problem.From(err, "", "")))
	}
}
