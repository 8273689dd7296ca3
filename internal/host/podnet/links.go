package podnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// This file serves a runtime of the host's that looks for plugins elsewhere, as Debian's does.

// CodeRuntimeDirs is the problem of a runtime that does not look where the pod network is.
const CodeRuntimeDirs problem.Code = "cni-folders"

// linksFile lists the links that kubetend has made to BinDir.
const linksFile = BinDir + "/.kubetend-links.json"

// Searches reports whether one of a runtime's folders of plugins is BinDir, or will be made a link to it.
func Searches(dirs []string) bool {
	return len(dirs) == 0 || slices.ContainsFunc(dirs, func(dir string) bool { return sameFile(dir, BinDir) }) || absent(dirs[0])
}

// LinkPlugins lets a runtime that searches dirs find the plugins in BinDir. A folder that is
// not there becomes a link, so that it also has those which an add-on brings later.
func LinkPlugins(dirs []string) error {
	if err := durable.MkdirAll(BinDir, 0o755); err != nil {
		return err
	}
	if len(dirs) == 0 || slices.ContainsFunc(dirs, func(dir string) bool { return sameFile(dir, BinDir) }) {
		return nil
	}
	if absent(dirs[0]) {
		return link(BinDir, dirs[0])
	}
	entries, err := os.ReadDir(BinDir)
	for _, entry := range entries {
		plugin, name := filepath.Join(BinDir, entry.Name()), filepath.Join(dirs[0], entry.Name())
		if isPlugin(plugin) && !slices.ContainsFunc(dirs, func(dir string) bool { return !absent(filepath.Join(dir, entry.Name())) }) {
			// A folder that is read-only need not have more than the pod network uses.
			if failure := link(plugin, name); slices.Contains([]string{"bridge", "host-local", "loopback", "portmap"}, entry.Name()) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// link records a link before it makes it, so that no power cut leaves one that is not known.
func link(target, name string) error {
	links := readLinks()
	if !slices.Contains(links, name) {
		links = append(links, name)
	}
	data, err := json.Marshal(links)
	if err == nil {
		err = durable.WriteFile(linksFile, data, 0o644)
	}
	if err == nil {
		err = durable.Symlink(target, name)
	}
	if err != nil {
		return &problem.Problem{
			Code: CodeRuntimeDirs, Severity: problem.Error, Message: fmt.Sprintf("the host's runtime looks for %s, which cannot be made", name), Evidence: err.Error(),
			Remedy: "set bin_dir to " + BinDir + " in /etc/containerd/config.toml, and restart containerd",
		}
	}
	return nil
}

func readLinks() (links []string) {
	data, _ := os.ReadFile(linksFile)
	_ = json.Unmarshal(data, &links) // Without a list, every link is left alone.
	return links
}

func removeLinks() error {
	for _, name := range readLinks() {
		if target, _ := os.Readlink(name); target == BinDir || filepath.Dir(target) == BinDir {
			if err := durable.Remove(name); err != nil {
				return err
			}
		}
	}
	return durable.Remove(linksFile)
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return a == b || errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
