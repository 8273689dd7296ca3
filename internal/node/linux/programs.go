package linux

import (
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
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// toolDir receives links to the distribution's programs.
const toolDir = "/usr/local/bin"

type programs struct{}

func (programs) Link(tools map[string]string) (err error) {
	for name, tool := range tools {
		link := filepath.Join(toolDir, name)
		_, hostHasIt := host.Program(name)
		if _, absent := os.Lstat(link); ownLink(tools, link) || !hostHasIt && errors.Is(absent, fs.ErrNotExist) {
			err = errors.Join(err, durable.Symlink(tool, link))
		}
	}
	return err
}

func (programs) Unlink(tools map[string]string) error {
	links, err := filepath.Glob(filepath.Join(toolDir, "*"))
	for _, link := range links {
		if ownLink(tools, link) {
			err = errors.Join(err, durable.Remove(link))
		}
	}
	return err
}

func (programs) Linked(name string) string {
	target, _ := os.Readlink(filepath.Join(toolDir, name)) // What is no link leads nowhere.
	if rest, ours := strings.CutPrefix(target, layout.ArtifactDir+"/"); ours {
		version, _, _ := strings.Cut(rest, "/")
		return version
	}
	return ""
}

func ownLink(tools map[string]string, path string) bool {
	target, err := os.Readlink(path)
	return err == nil && (strings.HasPrefix(target, layout.ArtifactDir+"/") || target == tools[filepath.Base(path)])
}

func (programs) Copy(tools map[string]string, dirs []string, keepHosts bool, aside string) error {
	wanted := map[string]string{}
	for name, tool := range tools {
		if strings.HasPrefix(tool, layout.ArtifactDir) && (!keepHosts || ownLink(tools, filepath.Join(toolDir, name))) {
			wanted[name] = tool
		}
	}
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			wanted[entry.Name()] = filepath.Join(dir, entry.Name())
		}
	}
	var begun []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		path := filepath.Join(toolDir, name)
		// After a cut, the file there may be the copy, and the host's own is safe already.
		if !host.Exists(filepath.Join(aside, path)) && !ownLink(tools, path) {
			if err := distro.SetAside([]string{path}, aside); err != nil {
				return errors.Join(err, removeCopies(begun, aside))
			}
		}
		begun = append(begun, path)
		if err := copyProgram(wanted[name], path); err != nil {
			return errors.Join(err, removeCopies(begun, aside))
		}
	}
	return nil
}

// removeCopies gives the host its own programs back, as no upgrade would replace a copy. The next start makes the links again.
func removeCopies(paths []string, aside string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, durable.Remove(path))
	}
	return errors.Join(err, distro.PutBack(paths, aside))
}

func copyProgram(from, to string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer program.Close()
	return durable.WriteFrom(to, program, 0o755)
}

func (programs) Reports(ctx context.Context, path, version string) bool {
	return distro.HostProgram(ctx, path, version, "--version") != ""
}

func (programs) Version(ctx context.Context, name string) string {
	return host.ProgramVersion(ctx, name)
}
