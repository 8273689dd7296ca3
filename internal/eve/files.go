package eve

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/eve/overlay"
)

const overrideFile = "/persist/vault/k3s-user-override.yaml"

// The markers of base mode lie on the state volume. Before that is mounted, they would seem absent.
const (
	baseMarker   = overlay.StateMount + "/native-kubernetes-mode"
	legacyMarker = overlay.StateMount + "/base-k3s-mode"
)

// readFiles also tidies them, so that it can be cut and run again.
func readFiles(r overlay.Record) (f overlay.Files, err error) {
	if r.Leaving {
		// The manifest would register the next cluster as this one.
		err = errors.Join(durable.Remove(legacyMarker), durable.Remove(baseMarker), renameIfThere(overlay.RegistrationFile, overlay.RegistrationFile+".withdrawn"))
	} else {
		err = renameIfThere(legacyMarker, baseMarker)
	}
	override, errOverride := config.ReadFile(overrideFile)
	if errOverride != nil && !errors.Is(errOverride, fs.ErrNotExist) {
		err = errors.Join(err, fmt.Errorf("read %s: %w", overrideFile, errOverride))
	}
	converted, errMarker := isThere(baseMarker)
	registration, errRegistration := isThere(overlay.RegistrationFile)
	return overlay.Files{Override: config.Secret(override), Registration: registration, Converted: converted}, errors.Join(err, errMarker, errRegistration)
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
