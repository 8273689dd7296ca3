package ops

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file leave behind the programs and settings that a released node needs.

// leavePrograms puts the node's programs on PATH, unless the host's own are still of its version.
func leavePrograms(ctx context.Context, r *Run) error {
	if err := inspect(ctx, r); err != nil {
		return err
	}
	tools, hostsServe := r.Driver.Tools(*r.Node), hostsProgramsServe(ctx, r)
	maps.DeleteFunc(tools, func(name, tool string) bool {
		return !strings.HasPrefix(tool, layout.ArtifactDir) || !ownLink(r, filepath.Join(toolDir, name)) && hostsServe
	})
	for _, dir := range r.Node.Programs.RuntimeDirs() {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			tools[entry.Name()] = filepath.Join(dir, entry.Name())
		}
	}
	for name, tool := range tools {
		if err := leaveProgram(r, tool, filepath.Join(toolDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// hostsProgramsServe asks, as a package manager may have moved them since the adoption.
func hostsProgramsServe(ctx context.Context, r *Run) bool {
	origin, version := r.Store.Get().Origin, r.Node.Config.Version
	return origin.Version == version && origin.Path != "" && distro.HostProgram(ctx, origin.Path, version, "--version") != ""
}

func leaveProgram(r *Run, tool, path string) error {
	if !ownLink(r, path) && !distro.Exists(filepath.Join(asideDir(r), path)) {
		if err := distro.SetAside([]string{path}, asideDir(r)); err != nil {
			return err
		}
	}
	program, err := os.Open(tool)
	if err != nil {
		return err
	}
	defer program.Close()
	return durable.WriteFrom(path, program, 0o755)
}

// leaveSettings works out the services, while all that tells of them is there.
func leaveSettings(ctx context.Context, r *Run) error {
	if err := inspect(ctx, r); err != nil {
		return err
	}
	main, settings, err := r.Driver.Release(*r.Node)
	if err := errors.Join(err, moveSettingsOut(settings)); err != nil {
		return err
	}
	origin, cfg := r.Store.Get().Origin, r.Node.Config
	if origin.Name == main.Name && origin.Verb == main.Verb {
		main.Unit = origin.Unit
	}
	if hostsProgramsServe(ctx, r) {
		main.Path = origin.Path
	}
	r.Entry.Services = []state.Service{state.Service(main)}
	if r.Member.Runtime.Managed {
		setup, err := runtimeSetup(ctx, r)
		if err != nil {
			return err
		}
		s := setup.Spec
		r.Entry.Services = []state.Service{{Name: filepath.Base(s.Path), Unit: filepath.Base(s.Path) + ".service", Path: s.Path, Args: s.Args, Env: s.Env, Words: strings.Join(s.Args, " ")}, state.Service(main)}
	}
	for i := range r.Entry.Services {
		err = errors.Join(err, moveServiceOut(&r.Entry.Services[i]))
	}
	if cfg.Network.CNI == config.CNIBridge {
		err = errors.Join(err, podnet.Release())
	}
	if origin.Name == "" || cfg.Host.Sysctls != nil || cfg.Host.Modules != nil {
		err = errors.Join(err, host.Persist(cfg))
	}
	return err
}

func movedOut(text string) string {
	return strings.ReplaceAll(text, layout.StateDir+"/", layout.ReleasedDir+"/")
}

// moveSettingsOut copies what the programs read in kubetend's folder, and has the given files name the copies.
func moveSettingsOut(settings []string) error {
	targets := map[string]string{}
	for _, path := range settings {
		targets[path] = path
	}
	for _, pattern := range []string{"host/no-resolver.conf", "runtime", "k3s/token", "k3s/registries.yaml"} {
		// What is not there is not read.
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
	// All that matters of the environment is a proxy.
	if s.Env = slices.DeleteFunc(s.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") || strings.HasPrefix(v, "HOME=") }); len(s.Env) == 0 {
		return nil
	}
	file := filepath.Join(layout.ReleasedDir, s.Name+".env")
	s.EnvFiles = append(s.EnvFiles, file)
	return service.WriteEnvFile(file, s.Env, 0o600)
}
