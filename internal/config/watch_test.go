package config

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watchNames runs Watch, and returns a function that waits until a load after a
// call of changed gives the wanted Node name, or "" for a failed load.
func watchNames(t *testing.T, file, dir string) func(want string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	names, done := make(chan string, 100), make(chan error, 1)
	go func() {
		done <- Watch(ctx, file, dir, func() {
			c, _ := testLoader().Load(file, dir)
			names <- c.Name
		})
	}()
	t.Cleanup(func() {
		cancel()
		must(t, <-done)
	})
	return func(want string) {
		t.Helper()
		for deadline := time.After(30 * time.Second); ; {
			select {
			case got := <-names:
				if got == want {
					return
				}
			case <-deadline:
				t.Fatalf("no change was reported that gives the name %q", want)
			}
		}
	}
}

func TestWatchFollowsEditsAndFolders(t *testing.T) {
	t.Parallel()
	root := filepath.Join(t.TempDir(), "etc")
	file := filepath.Join(root, "kubetend", "node.yaml")
	await := watchNames(t, file, file+".d")
	await("")

	writeFile(t, file, head+"name: created")
	await("created")
	writeFile(t, file+".tmp", head+"name: renamed")
	must(t, os.Rename(file+".tmp", file))
	await("renamed")
	writeFile(t, file, head+"name: rewritten")
	await("rewritten")
	writeFile(t, file+".d/a.yaml", "name: first")
	await("first")
	writeFile(t, file+".d/b.yaml", "name: second")
	await("second")
	must(t, os.Remove(file+".d/b.yaml"))
	await("first")
	must(t, os.Rename(root, root+".old"))
	await("")
	writeFile(t, file, head+"name: recreated")
	await("recreated")
}

func TestWatchFollowsLinks(t *testing.T) {
	t.Parallel()
	root, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "site.yaml")
	in := func(name string) string { return filepath.Join(root, name) }
	writeFile(t, in("v1/node.yaml"), head+"name: one")
	writeFile(t, in("v2/node.yaml"), head+"name: two")
	must(t, os.MkdirAll(in("etc/node.yaml.d"), 0o700))
	must(t, os.Symlink("v1", in("current")))
	must(t, os.Symlink("../current/node.yaml", in("etc/node.yaml")))
	await := watchNames(t, in("etc/node.yaml"), in("etc/node.yaml.d"))
	await("one")

	must(t, os.Symlink("v2", in("next")))
	must(t, os.Rename(in("next"), in("current")))
	await("two")
	writeFile(t, in("v2/node.yaml"), head+"name: target")
	await("target")
	must(t, os.Symlink(elsewhere, in("etc/node.yaml.d/a.yaml")))
	await("")
	writeFile(t, elsewhere, "name: linked")
	await("linked")
	must(t, os.Remove(elsewhere))
	must(t, os.Symlink(elsewhere, elsewhere))
	await("")
}

func TestWatchIgnoresOtherFiles(t *testing.T) {
	file, dir := configDir(t, map[string]string{"node.yaml": head, "node.yaml.d/a.yaml": "#"})
	root, err := filepath.EvalSymlinks(filepath.Dir(file))
	must(t, err)
	notify, err := fsnotify.NewWatcher()
	must(t, err)
	defer notify.Close()
	w := watcher{notify: notify, trail: map[string]bool{}}
	must(t, w.followDropIns(dir))
	for name, want := range map[string]bool{"node.yaml.d/new.yaml": true, "node.yaml.d/.a.yaml.swp": false, "other.yaml": false} {
		if got := w.concerns(filepath.Join(root, name)); got != want {
			t.Errorf("%s counts: %v", name, got)
		}
	}
}
