package duty

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
)

const pluginSource = "/usr/libexec/cni"

// pluginCheck copies the image's CNI plugins to where Multus and pods look for
// them. Root is put before each path.
func pluginCheck(root string) upkeep.Check {
	p := plugins{root, map[string]fs.FileInfo{}}
	return upkeep.Check{
		Name: "eve-cni-plugins", Every: 5 * often,
		Detect: func(context.Context) error {
			var outdated []string
			err := p.forOutdated(func(path string, _ []byte) error { outdated = append(outdated, path); return nil })
			if err != nil || outdated == nil {
				return err
			}
			problem := due("CNI plugins are missing or outdated")
			problem.Evidence = strings.Join(outdated, " ")
			return problem
		},
		Repair: func(context.Context) (string, error) {
			return "copied them", p.forOutdated(func(path string, program []byte) error { return durable.WriteFile(path, program, 0o755) })
		},
	}
}

type plugins struct {
	root string
	// sound has the file info of each copy when it last matched its source. It is kept only in memory,
	// as a reboot may bring a new image whose files have the same size and time.
	sound map[string]fs.FileInfo
}

func (p plugins) forOutdated(do func(path string, program []byte) error) (err error) {
	sources, _ := filepath.Glob(p.root + pluginSource + "/*") // The pattern is valid.
	for _, source := range append(sources, p.root+"/usr/bin/eve-bridge", p.root+"/usr/bin/sriov") {
		if info, err := os.Stat(source); err != nil || !info.Mode().IsRegular() {
			continue
		}
		for _, dir := range []string{"/var/lib/cni/bin", "/opt/cni/bin"} {
			err = errors.Join(err, p.compare(source, filepath.Join(p.root+dir, filepath.Base(source)), do))
		}
	}
	return err
}

func (p plugins) compare(source, path string, outdated func(string, []byte) error) error {
	now, err := os.Stat(path)
	if was := p.sound[path]; err == nil && was != nil && was.Size() == now.Size() && was.Mode() == now.Mode() && was.ModTime().Equal(now.ModTime()) {
		return nil
	}
	program, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if !durable.Holds(path, program, 0o755) {
		return outdated(path, program)
	}
	p.sound[path] = now
	return nil
}
