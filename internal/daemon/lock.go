package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubetend/kubetend/internal/base/layout"
)

// ErrRunning means that another process has the node.
var ErrRunning = errors.New("kubetend is running on this host already")

// Lock takes the right to change the node's state, which one process on a host
// can have. The kernel takes it back from a process that dies.
func Lock(ctx context.Context) (release func(), err error) {
	if err := os.MkdirAll(layout.RunDir, 0o755); err != nil {
		return nil, err
	}
	// A command holds the lock for a moment while it hands over to a daemon.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lock := flock.New(layout.LockFile)
	switch _, err := lock.TryLockContext(ctx, 50*time.Millisecond); {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, ErrRunning
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", layout.LockFile, err)
	}
	return func() { lock.Close() }, nil
}
