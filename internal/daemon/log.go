package daemon

import (
	"context"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"

	"github.com/DeRuina/timberjack"
	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node"
)

// LogName is the name of the daemon's own log.
const LogName = "kubetend"

// writeLog copies the events to the daemon's log file and to stderr until ctx is done. It
// opens the file only after d.opened, because the log's disk may not be mounted before then.
func (d *process) writeLog(ctx context.Context, stderr io.Writer) {
	// client-go would log the errors that it also returns.
	klog.SetLogger(logr.Discard())

	var wg sync.WaitGroup
	defer wg.Wait()
	// If stderr is a file, it would hold a second copy of the log that is never rotated.
	if !isRegularFile(stderr) {
		wg.Go(func() { copyEvents(ctx, &d.events, stderr, d.monitoring) })
	}
	select {
	case <-d.opened:
	case <-ctx.Done():
		return
	}
	if err := keepCrashes(); err != nil {
		d.events.Publish(event.Event{Type: event.Warning, Message: "crash output will not be saved: " + err.Error()})
	}
	file := &timberjack.Logger{Filename: supervisor.LogPath(layout.LogDir, LogName), MaxSize: 10, MaxBackups: 1}
	defer file.Close()
	copyEvents(ctx, &d.events, file, d.monitoring)
}

// keepCrashes makes the Go runtime write its crash output to a file that support bundles include.
func keepCrashes() error {
	const limit = 4 << 20
	path := supervisor.LogPath(layout.LogDir, node.CrashLog)
	if info, err := os.Stat(path); err == nil && info.Size() > limit {
		if err := os.Rename(path, path+".1"); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(layout.LogDir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}

func isRegularFile(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func copyEvents(ctx context.Context, events *event.Log, w io.Writer, settings func() config.Monitoring) {
	asText, asJSON := slog.NewTextHandler(w, nil), slog.NewJSONHandler(w, nil)
	for e := range events.Follow(ctx, 0) {
		level := slog.LevelInfo
		switch e.Type {
		case event.StepFailed, event.OperationFailed, event.RepairFailed:
			level = slog.LevelError
		case event.Warning, event.ChildExited:
			level = slog.LevelWarn
		}
		record := slog.NewRecord(e.Time, level, string(e.Type), 0)
		for _, attr := range []slog.Attr{slog.String("operation", e.Operation), slog.String("step", e.Step), slog.String("repair", e.Repair), slog.String("detail", e.Message)} {
			if attr.Value.String() != "" {
				record.AddAttrs(attr)
			}
		}
		if e.Seconds > 0 {
			record.AddAttrs(slog.Float64("seconds", e.Seconds))
		}
		var handler slog.Handler = asText
		if settings().LogFormat == config.LogJSON {
			handler = asJSON
		}
		// A full disk must not stop the daemon, and there is nowhere else to say so.
		_ = handler.Handle(ctx, record)
	}
}
