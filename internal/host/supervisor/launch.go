package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// launchTimeout bounds the steps between fork and exec.
const launchTimeout = 30 * time.Second

// launch starts a run. The process waits at a gate until it is in its scope and
// on record, so nothing that it forks escapes the scope, and a daemon that dies
// half-way leaves no instance that the next one would not know of.
func launch(ctx context.Context, spec Spec, opts *Options) (*process, error) {
	ctx, cancel := context.WithTimeout(ctx, launchTimeout)
	defer cancel()

	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	rec := record{
		BootID:      boot,
		Marker:      spec.Name + "-" + rand.Text(),
		Ports:       spec.Ports,
		StopTimeout: spec.StopTimeout,
		Spare:       spec.Spare,
	}
	log, size, err := openLog(opts.LogDir, spec.Name)
	if err != nil {
		opts.OnError(fmt.Errorf("%s runs without a log: %w", spec.Name, err))
	} else {
		defer log.Close()
	}
	g, err := newGate(spec.Path, spec.Args, childEnvironment(spec.Env, rec.Marker), log)
	if err != nil {
		return nil, err
	}
	rec.PID, rec.Since, rec.LogOffset = g.cmd.Process.Pid, time.Now(), size

	stat, err := readStat(rec.PID)
	rec.StartTicks = stat.startTicks
	if err == nil && opts.Systemd {
		err = enterScope(ctx, spec.Name, rec)
	}
	if err == nil {
		err = writeRecord(opts.RunDir, spec.Name, rec)
	}
	if err == nil {
		err = g.open()
	}
	if err != nil {
		g.abandon()
		return nil, errors.Join(err, removeRecord(opts.RunDir, spec.Name))
	}
	return own(rec, g.cmd), nil
}

func openLog(dir, name string) (*os.File, int64, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, 0, err
	}
	f, err := os.OpenFile(LogPath(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, info.Size(), nil
}

func childEnvironment(env []string, marker string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "WATCHDOG_")
	})
	return append(env, markerVariable+"="+marker)
}
