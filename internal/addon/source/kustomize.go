package source

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/addon/manifest"
)

func (l *load) kustomize(dir string) (_ Part, err error) {
	defer manifest.Guard(&err)
	l.kustomizing.Lock()
	defer l.kustomizing.Unlock()
	files := &localFiles{FileSystem: filesys.MakeFsOnDisk(), load: l}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, dir)
	if files.refused != nil {
		return Part{}, files.refused
	}
	var text []byte
	if err == nil {
		text, err = resources.AsYaml()
	}
	if err != nil {
		return Part{}, fmt.Errorf("kustomize %s: %w", dir, err)
	}
	objects, err := manifest.Parse(dir, text)
	if err != nil {
		return Part{}, err
	} else if len(objects) == 0 {
		return Part{}, fmt.Errorf("%s holds no objects", dir)
	}
	return partOf(objects)
}

// isEmptyList is false for what is no manifest, such as a patch.
func isEmptyList(data []byte) bool {
	objects, err := manifest.Parse("", data)
	return err == nil && len(objects) == 0
}

// localFiles notes what Kustomize reads, and keeps it from fetching what has no digest.
type localFiles struct {
	filesys.FileSystem
	load *load
	// refused is kept here, as Kustomize takes any error for a missing file.
	refused error
}

func (f *localFiles) ReadFile(path string) ([]byte, error) {
	if err := f.load.touch(path); err != nil {
		return nil, err
	}
	data, err := readFile(path)
	if err == nil && slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		var document map[string]any
		if err = yaml.Unmarshal(data, &document); err == nil {
			err = f.checkLocal(filepath.Dir(path), "", document)
		}
	} else if err == nil && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) && (holdsNothing(data) || isEmptyList(data)) {
		if f.load.note(path, false); isBlank(data) {
			err = errEmpty
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.refused = fmt.Errorf("%s: %w", path, err)
	}
	return data, err
}

// checkLocal goes through a kustomization. Key is the nearest one above v.
func (f *localFiles) checkLocal(dir, key string, v any) (err error) {
	switch v := v.(type) {
	case map[string]any:
		for key, field := range v {
			if err = f.checkLocal(dir, strings.ToLower(key), field); err != nil {
				break
			}
		}
	case []any:
		for _, item := range v {
			if err = f.checkLocal(dir, key, item); err != nil {
				break
			}
		}
	case string:
		// These may name a Git repository, in more ways than by a URL.
		mayBeRepository := slices.Contains([]string{"resources", "bases", "components", "generators", "transformers", "validators"}, key)
		namesFile := slices.Contains([]string{"crds", "configurations", "patchesstrategicmerge", "files", "envs", "env", "path"}, key)
		if !strings.Contains(v, "\n") && (mayBeRepository && f.load.touch(filepath.Join(dir, v)) != nil || namesFile && strings.Contains(v, "://")) {
			return fmt.Errorf("%s names %q, which is not on this host; remote sources have no digest, so download it", key, v)
		}
	}
	return err
}
