package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// recordFile holds the command and environment that go with the other files,
// so that a changed proxy is noticed like a changed file.
const recordFile = configDir + "/command.json"

// secretMode is the mode of every file: most of them may hold a password.
const secretMode = 0o600

// Settings is what a managed runtime's configuration is made from.
type Settings struct {
	Config config.Config
	Facts  host.Facts
	// ProgramDirs hold kubetend's copies of the programs, containerd's first. There are none for the host's.
	ProgramDirs  []string
	SandboxImage string
	// Direct lists more hosts that bypass the proxy: the node's name and address.
	Direct []string
	// Network is zero for the usual places.
	Network podnet.Dirs
}

// Setup is a managed runtime's configuration, and the child that runs with it.
type Setup struct {
	Spec  supervisor.Spec
	files map[string][]byte
}

// Setup renders the configuration of a managed runtime. It writes nothing.
func (r Runtime) Setup(ctx context.Context, s Settings) (Setup, error) {
	var setup Setup
	var err error
	switch {
	case !r.Managed:
		return Setup{}, errors.New("the host's own runtime is not kubetend's to set up")
	case r.Kind == config.CRIO:
		setup, err = setUpCRIO(s)
	default:
		setup, err = setUpContainerd(ctx, s)
	}
	if err != nil {
		return Setup{}, err
	}

	if r.At != (state.Folders{}) {
		setup.Spec.Args = append(setup.Spec.Args, "--root", r.At.Root, "--state", r.At.State, "--address", r.socket())
	}
	proxy := s.Config.ProxyEnv(s.Direct...)
	setup.Spec.Env = append([]string{"PATH=" + searchPath(s.ProgramDirs)}, proxy...)
	// PATH is left out: it differs with who started the daemon, which is no reason for a restart.
	setup.files[recordFile], err = json.Marshal(struct {
		Path  string   `json:"path"`
		Args  []string `json:"args"`
		Proxy []string `json:"proxy"`
	}{setup.Spec.Path, setup.Spec.Args, proxy})
	if err != nil {
		return Setup{}, fmt.Errorf("record the runtime's command: %w", err)
	}
	return setup, nil
}

// searchPath lets the runtime find the same programs as [host.Program], after those in first.
func searchPath(first []string) string {
	dirs := slices.Concat(first, filepath.SplitList(os.Getenv("PATH")),
		[]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"})
	return strings.Join(slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) }), ":")
}

// Installed reports whether Install would change nothing.
func (s Setup) Installed() bool {
	for path, data := range s.files {
		if !durable.Holds(path, data, secretMode) {
			return false
		}
	}
	strays, err := s.strays()
	return err == nil && len(strays) == 0
}

// Install writes the configuration and removes what is no longer part of it.
// Stop the runtime first: it reads its configuration only when it starts.
func (s Setup) Install() error {
	if err := durable.MkdirAll(configDir, 0o700); err != nil {
		return err
	}
	strays, err := s.strays()
	if err != nil {
		return err
	}
	for _, path := range slices.Backward(strays) {
		if err := durable.Remove(path); err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		if err := durable.WriteFile(path, s.files[path], secretMode); err != nil {
			return err
		}
	}
	return nil
}

// strays lists what is in configDir but should not be, folders before their content.
func (s Setup) strays() ([]string, error) {
	wanted := map[string]bool{configDir: true}
	for path := range s.files {
		for ; !wanted[path]; path = filepath.Dir(path) {
			wanted[path] = true
		}
	}
	var strays []string
	err := filepath.WalkDir(configDir, func(path string, _ fs.DirEntry, err error) error {
		if !wanted[path] {
			strays = append(strays, path)
		}
		return err
	})
	return strays, err
}
