package backups

import (
	"context"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
)

// CodeClearSecrets is the problem of files from before Secrets were encrypted.
const CodeClearSecrets problem.Code = "secrets-in-clear"

// ClearText finds the files that still hold unencrypted Secrets. It deletes none.
type ClearText struct {
	*Keeper
	// holds caches the result for each file. It is reset when until changes.
	holds map[string]bool
	until time.Time
}

// Find returns a problem that lists those files, or nil.
func (c *ClearText) Find(context.Context) error {
	m, st := c.Current(), c.Store.Get()
	until := st.Cluster.ClearUntil
	if until.IsZero() || !st.Node.Config.Secrets.EncryptAtRest || !m.HasEtcd() {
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
	for _, log := range m.Driver.Datastore(m.Node).Logs() {
		// Assume that an unreadable log holds unencrypted Secrets.
		add(log, func() bool { found, err := etcd.HoldsClearSecret(log); return found || err != nil })
	}
	own, _ := c.Own(st)
	for _, e := range own {
		// A backup's time is truncated to the second.
		add(DirOn(c.Disk, st.Node.Config).Path(e.Name), func() bool { return !e.Encrypted && e.Created.Before(until.Truncate(time.Second)) })
	}
	for _, e := range c.Storage.Aside(layout.AsideDir) {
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
