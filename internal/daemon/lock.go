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

// ErrRunning means that another process holds the node's lock.
var ErrRunning = errors.New("kubetend is running on this host already")

// Lock takes the host-wide lock that is needed to change the node's state. The
// kernel releases it if the process dies.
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
