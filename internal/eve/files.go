package eve

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/topic"
)

const overrideFile = "/persist/vault/k3s-user-override.yaml"

// The marker files of base mode are on the state volume, so they seem absent until it is mounted.
const (
	baseMarker   = overlay.StateMount + "/native-kubernetes-mode"
	legacyMarker = overlay.StateMount + "/base-k3s-mode"
)

// readFiles reads EVE's files, and renames or removes outdated ones. It can be interrupted and run again.
func readFiles(r overlay.Record, topics topic.Set) (overlay.Files, error) {
	f := r.Files
	var err error
	if r.Leaving {
		err = errors.Join(durable.Remove(legacyMarker), durable.Remove(baseMarker))
	} else {
		err = renameIfThere(legacyMarker, baseMarker)
	}
	var errMarker error
	f.Converted, errMarker = isThere(baseMarker)
	ours := topics.Status.Record.ClusterID.UUID.String() == r.Cluster.ID
	errOverride, errRegistration := readOverride(&f, overrideFile), readRegistration(&f, overlay.RegistrationFile, ours, r.Leaving)
	return f, errors.Join(err, errMarker, errOverride, errRegistration)
}

// readOverride rejects an override that would make the whole config invalid.
func readOverride(f *overlay.Files, path string) error {
	text, err := config.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s: %w", path, err)
	}
	f.OverrideRefusal = ""
	config.CheckK3sOverride(config.Secret(text), func(fault, _ string) { f.OverrideRefusal = fault })
	if f.OverrideRefusal == "" {
		f.Override = config.Secret(text)
	}
	return nil
}

// readRegistration withdraws the manifest of a cluster that the node is leaving, which would
// register the next cluster as the old one. It compares digests, as the next cluster's manifest may
// be there already.
func readRegistration(f *overlay.Files, path string, ours, leaving bool) error {
	data, err := os.ReadFile(path)
	if f.Registration = err == nil; errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	switch sum := fmt.Sprintf("%x", sha256.Sum256(data)); {
	case ours:
		f.OwnRegistration = sum
	case leaving && sum == f.OwnRegistration:
		f.Registration, f.OwnRegistration = false, ""
		return durable.Rename(path, path+".withdrawn")
	}
	return nil
}

func isThere(path string) (bool, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func renameIfThere(from, to string) error {
	if there, err := isThere(from); !there {
		return err
	}
	return durable.Rename(from, to)
}

// markConversion writes the marker once the last of the stack has been uninstalled.
func markConversion(r overlay.Record, cfg config.Config, statuses addon.Statuses) error {
	if !r.Converts() || !r.Cluster.Joined || r.Converted {
		return nil
	}
	for _, a := range cfg.Addons {
		gone := slices.ContainsFunc(statuses, func(s addon.Status) bool { return s.Name == a.Name && s.State == addon.Absent })
		if slices.Contains(overlay.Stack(), a.Name) && !slices.Contains(cfg.EVE.Without, a.Name) && !gone {
			return nil
		}
	}
	return durable.WriteFile(baseMarker, []byte("1"), 0o644)
}

func writeManifests() error {
	manifests, err := overlay.Manifests()
	if err != nil {
		return err
	}
	entries, err := fs.ReadDir(manifests, ".")
	for _, entry := range entries {
		data, errRead := fs.ReadFile(manifests, entry.Name())
		if errRead != nil {
			return errRead
		}
		err = errors.Join(err, durable.WriteFile(filepath.Join(overlay.ManifestDir, entry.Name()), data, 0o644))
	}
	return err
}
