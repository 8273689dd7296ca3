package source

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/config"
)

// TestNoLossOfASourcePassesForAnEdit holds that fewer objects come either with an error, or with a source that counts as lost.
func TestNoLossOfASourcePassesForAnEdit(t *testing.T) {
	faults := []func(root string, a *config.Addon) error{
		func(root string, _ *config.Addon) error { return os.RemoveAll(root + "/disk/db") },
		func(root string, _ *config.Addon) error { return os.RemoveAll(root + "/disk/db/db.yaml") },
		func(root string, _ *config.Addon) error { return os.RemoveAll(root + "/app/mount/a.yaml") },
		func(root string, _ *config.Addon) error { return os.RemoveAll(root + "/more.yaml") },
		func(_ string, a *config.Addon) error { a.Manifests = a.Manifests[:1]; return nil },
	}
	for _, text := range []string{"", "\n", "\r\n", "\ufeff", "\x00\x00\x00", "# soon\n", "---\n", "--- # none\n...\n", "{}", "[]", "{apiVersion: v1, kind: List, items: []}"} {
		faults = append(faults, func(root string, _ *config.Addon) error {
			return os.WriteFile(root+"/app/web.yaml", []byte(text), 0o600)
		})
	}
	for seed := range uint64(100) {
		random, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		for i, name := range []string{"app/web.yaml", "app/stays.yaml", "app/mount/a.yaml", "disk/db/db.yaml", "more.yaml"} {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
			must(t, os.WriteFile(filepath.Join(root, name), []byte(strings.Replace(object, "one", fmt.Sprint("o", i), 1)), 0o600))
		}
		must(t, os.Symlink(root+"/disk/db", root+"/app/db"))
		a := config.Addon{Name: "a", Manifests: []string{root + "/app", root + "/more.yaml"}}
		before, err := loadAddon(t, &Loader{}, a)
		must(t, err)

		picked := random.Perm(len(faults))[:1+random.IntN(2)]
		for _, i := range picked {
			must(t, faults[i](root, &a))
		}
		if after, err := loadAddon(t, &Loader{}, a); err == nil && after.Outline.Lost(before.Outline) == nil {
			t.Errorf("seed %d: the faults %v would prune: %+v", seed, picked, after.Outline)
		}
	}
}

func TestAnEditLosesNoSource(t *testing.T) {
	dir := folder(t, map[string]string{"a.yaml": object, "b.yaml": strings.Replace(object, "one", "two", 1), "notes.yaml": "# none"})
	before, err := loadAddon(t, &Loader{}, config.Addon{Name: "a", Manifests: []string{dir}})
	must(t, err)
	must(t, os.Remove(dir+"/b.yaml"))
	for _, source := range []string{dir, folder(t, map[string]string{"a.yaml": object})} {
		after, err := loadAddon(t, &Loader{}, config.Addon{Name: "a", Manifests: []string{source}})
		if lost := after.Outline.Lost(before.Outline); err != nil || lost != nil {
			t.Errorf("%s: lost %v, %v", source, lost, err)
		}
	}
}

func TestTheCacheKeepsWhatIsNeededAndTheNewest(t *testing.T) {
	l := Loader{CacheDir: folder(t, map[string]string{"needed": "", "old": "", "new": ""})}
	for age, name := range []string{"new", "old", "needed"} {
		path := filepath.Join(l.CacheDir, name)
		must(t, os.Truncate(path, spareCache-1))
		must(t, os.Chtimes(path, time.Time{}, time.Unix(int64(100-age), 0)))
	}
	must(t, l.Sweep([]string{filepath.Join(l.CacheDir, "needed")}))
	if left, err := os.ReadDir(l.CacheDir); err != nil || fmt.Sprint(left) != "[- needed - new]" {
		t.Errorf("left: %v, %v", left, err)
	}
}
