package linux

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/aside"
)

// CodeStorageAwaited is the problem of a node that waits for a mount or a path.
const CodeStorageAwaited problem.Code = "storage-awaited"

// CheckStorage fails unless all the mounts and paths in wanted exist. The state must not
// be read before then: a node whose disk is mounted late would look like a fresh host.
func CheckStorage(wanted config.WaitFor) error {
	missing, err := host.Missing(wanted)
	if err != nil || len(missing) == 0 {
		return err
	}
	return &problem.Problem{
		Code: CodeStorageAwaited, Severity: problem.Error,
		Message: "waiting for " + strings.Join(missing, ", "),
		Remedy:  "provide it, or take it out of host.waitFor",
	}
}

type storage struct{}

func (storage) Check(wanted config.WaitFor) error         { return CheckStorage(wanted) }
func (storage) Resolve(dir string) (string, bool)         { return host.Resolve(dir) }
func (storage) DiskOf(path string) (host.Disk, error)     { return host.DiskOf(path) }
func (storage) SetAside(paths []string, dir string) error { return distro.SetAside(paths, dir) }
func (storage) SetAsidePods(dir string) error             { return distro.SetAsidePods(dir) }
func (storage) Move(path, destination string) error       { return host.MoveAside(path, destination) }
func (storage) Aside(dirs ...string) []aside.Entry        { return aside.List(dirs...) }
func (storage) RemoveTree(dir string) error               { return host.RemoveTree(dir) }
func (storage) RemoveEmptyTree(dir string) error          { return host.RemoveEmptyTree(dir) }
func (storage) Flush(path string) error                   { return durable.SyncFS(path) }

func (storage) Lock(ctx context.Context, path string) (release func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}
