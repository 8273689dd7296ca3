package vm

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
)

// SaveLogs copies the console's output to dir, and from a machine that is on also
// the journal, /var/log and kubetend's state.
func (m *Machine) SaveLogs(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, 25*time.Second)
	defer cancel()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	console, err := os.ReadFile(m.console())
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "console.log"), console, 0o644),
		m.saveOutput(ctx, filepath.Join(dir, "journal.log"), "journalctl", "--boot", "--no-pager"),
		m.saveOutput(ctx, filepath.Join(dir, "logs.tar"), "tar", "-c", "--exclude=journal", "/var/log", layout.StateFile),
	)
}

// saveOutput keeps what a command gives, whatever its status: files come and go on a running host.
func (m *Machine) saveOutput(ctx context.Context, path string, args ...string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = m.Run(ctx, args, nil, file, io.Discard)
	return errors.Join(err, file.Close())
}
