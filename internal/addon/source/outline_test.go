package source

import (
	"errors"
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
		func(root string, _ *config.Addon) error {
			return errors.Join(os.RemoveAll(root+"/app/mount"), os.Mkdir(root+"/app/mount", 0o700))
		},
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
		must(t, errors.Join(os.Symlink(root+"/disk/db", root+"/app/db"), os.WriteFile(root+"/app/mount/web.yaml", []byte("# later"), 0o600)))
		a := config.Addon{Name: "a", Manifests: []string{root + "/app", root + "/more.yaml"}}
		before, err := loadAddon(t, &Loader{}, a)
		must(t, err)

		// Something new must not make up for it.
		must(t, os.MkdirAll(root+"/app/new", 0o700))
		must(t, os.WriteFile(root+"/app/new/web.yaml", []byte(object), 0o600))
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

func TestABundleKnowsWhatWasEmptyInItsSource(t *testing.T) {
	dir := folder(t, map[string]string{"web.yaml": object, "db.yaml": strings.Replace(object, "one", "two", 1)})
	cfg := config.Default()
	cfg.Addons = []config.Addon{{Name: "a", Manifests: []string{dir}}}
	before, err := loadAddon(t, &Loader{}, cfg.Addons[0])
	must(t, errors.Join(err, os.WriteFile(dir+"/db.yaml", []byte("# db"), 0o600)))
	pack, _, err := (&Loader{}).Gather(t.Context(), cfg)
	must(t, errors.Join(err, os.RemoveAll(dir)))
	if after, err := loadAddon(t, &Loader{Pack: pack}, cfg.Addons[0]); err != nil || fmt.Sprint(after.Outline.Lost(before.Outline)) != "["+dir+"/db.yaml]" {
		t.Errorf("got %+v, %v", after.Outline, err)
	}
}

func TestAKustomizationThatIsCutShortIsAnError(t *testing.T) {
	dir := folder(t, map[string]string{"kustomization.yaml": "namespace: shop\nresources:\n"})
	if _, err := loadAddon(t, &Loader{}, config.Addon{Name: "a", Kustomize: dir}); err == nil {
		t.Error("it is taken")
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
