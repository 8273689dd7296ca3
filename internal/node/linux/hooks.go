package linux

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const maxHookLog = 1 << 20

type hooks struct{ warn func(string) }

func (hooks) List(cfg config.Hooks) ([]hook.Hook, error) {
	return hook.List(layout.HooksDir, cfg.Dirs...)
}

func (s hooks) Run(ctx context.Context, h hook.Hook, reason lifecycle.Reason, timeout time.Duration) error {
	path := supervisor.LogPath(layout.LogDir, "hooks")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	err = h.Run(ctx, string(reason), timeout, log)
	if _, err := logfile.Rotate(path, maxHookLog); err != nil {
		s.warn(err.Error())
	}
	return err
}
