package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// settleTime is how long the files must be left alone before a change counts.
// Saving a file is often several renames and writes.
const settleTime = 250 * time.Millisecond

// Watch calls changed whenever file or the drop-ins in dropInDir may have
// changed, and once when it has begun to watch, so that a change just before is
// not lost. Neither path need exist. It returns nil when ctx ends.
func Watch(ctx context.Context, file, dropInDir string, changed func()) error {
	// After any change the paths may lead somewhere else, so each round starts afresh.
	for ctx.Err() == nil {
		if err := watchOnce(ctx, file, dropInDir, changed); err != nil {
			return fmt.Errorf("watch %s: %w", file, err)
		}
	}
	return nil
}

// watchOnce sets up watches, calls watching, and waits for a change to settle.
func watchOnce(ctx context.Context, file, dropInDir string, watching func()) error {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer notify.Close()
	w := watcher{notify: notify, trail: map[string]bool{}}
	if _, err := w.follow(file); err != nil {
		return err
	}
	if err := w.followDropIns(dropInDir); err != nil {
		return err
	}
	if err := w.followOverride(file, dropInDir); err != nil {
		return err
	}
	watching()

	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-settled:
			return nil
		case event := <-notify.Events:
			if w.concerns(filepath.Clean(event.Name)) {
				settled = time.After(settleTime)
			}
		case err := <-notify.Errors:
			if !errors.Is(err, fsnotify.ErrEventOverflow) && !errors.Is(err, syscall.EINVAL) {
				return err
			}
			settled = time.After(settleTime) // events or a watched folder were lost
		}
	}
}

type watcher struct {
	notify  *fsnotify.Watcher
	trail   map[string]bool // every folder, link and file on the way to the config
	dropIns string          // the drop-ins' folder, with links resolved
}

func (w *watcher) concerns(name string) bool {
	return w.trail[name] || filepath.Dir(name) == w.dropIns && isDropIn(filepath.Base(name))
}

func (w *watcher) followDropIns(dir string) (err error) {
	if dir == "" {
		return nil
	}
	if w.dropIns, err = w.follow(dir); err != nil || w.dropIns == "" {
		return err
	}
	if err := w.add(w.dropIns); err != nil {
		return err
	}
	files, _ := DropIns(w.dropIns) // loading reports a folder that cannot be listed
	for _, file := range files {
		if _, err := w.follow(file); err != nil {
			return err
		}
	}
	return nil
}

// followOverride watches k3s.overrideFile, the only file named in a config whose edits cause a reload.
func (w *watcher) followOverride(file, dropInDir string) (err error) {
	var override string
	if gatherPresent(file, dropInDir).unmarshal(keys("k3s.overrideFile"), &override) == nil && isAbsolute(override) {
		_, err = w.follow(override)
	}
	return err
}

// follow resolves name as the kernel does, and watches each folder before it
// looks inside. It returns where name leads, or "" if that does not exist yet.
func (w *watcher) follow(name string) (string, error) {
	const maxLinks = 40 // the kernel's limit
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	dir, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		if err := w.add(dir); err != nil {
			return "", err
		}
		next := filepath.Join(dir, rest[0])
		w.trail[next], rest = true, rest[1:]
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL): // it exists and is not a link
			dir = next
		case err != nil || links == maxLinks:
			return "", nil //nolint:nilerr // The trail ends here for now, and its end is watched.
		default:
			links++
			if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
				dir = "/"
			}
		}
	}
	return dir, nil
}

// add watches a folder. If it has just gone, its parent's watch has seen that.
func (w *watcher) add(dir string) error {
	if err := w.notify.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}
