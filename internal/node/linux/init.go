package linux

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/state"
)

type initSystem struct{}

func (initSystem) Systemd() bool                       { return service.Systemd() }
func (initSystem) Uninstall(ctx context.Context) error { return service.Uninstall(ctx) }

func (initSystem) Hold(ctx context.Context, s state.Service) error { return service.Stock(s).Hold(ctx) }

func (initSystem) Unhold(ctx context.Context, s state.Service) error {
	return service.Stock(s).Unhold(ctx)
}

func (initSystem) Enable(ctx context.Context, s state.Service) error {
	return service.Stock(s).Enable(ctx)
}

func (initSystem) Start(ctx context.Context, s state.Service) error {
	return service.Stock(s).Start(ctx)
}

func (initSystem) Detach(services []state.Service, settings []string) error {
	err := moveSettingsOut(settings)
	for i := range services {
		err = errors.Join(err, moveServiceOut(&services[i]))
	}
	return err
}

func movedOut(text string) string {
	return strings.ReplaceAll(text, layout.StateDir+"/", layout.ReleasedDir+"/")
}

// moveSettingsOut copies the files that the programs read out of kubetend's
// folder, and rewrites the given settings files to point to the copies.
func moveSettingsOut(settings []string) error {
	targets := map[string]string{}
	for _, path := range settings {
		targets[path] = path
	}
	for _, pattern := range []string{"host/no-resolver.conf", "runtime", "k3s/token", "k3s/registries.yaml"} {
		// A missing file needs no copy.
		_ = filepath.WalkDir(filepath.Join(layout.StateDir, pattern), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				targets[path] = movedOut(path)
			}
			return nil
		})
	}
	for path, target := range targets {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := durable.WriteFile(target, bytes.ReplaceAll(data, []byte(layout.StateDir+"/"), []byte(layout.ReleasedDir+"/")), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func moveServiceOut(s *state.Service) error {
	if strings.HasPrefix(s.Path, layout.ArtifactDir) {
		s.Path = filepath.Join(toolDir, filepath.Base(s.Path))
	}
	s.Words = movedOut(s.Words)
	for i, arg := range s.Args {
		s.Args[i] = movedOut(arg)
	}
	// Only the proxy settings in the environment matter.
	if s.Env = slices.DeleteFunc(s.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") || strings.HasPrefix(v, "HOME=") }); len(s.Env) == 0 {
		return nil
	}
	file := filepath.Join(layout.ReleasedDir, s.Name+".env")
	s.EnvFiles = append(s.EnvFiles, file)
	return service.WriteEnvFile(file, s.Env, 0o600)
}
