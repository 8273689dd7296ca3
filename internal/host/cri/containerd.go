package cri

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const (
	containerdConfigFile = configDir + "/containerd.toml"
	hostsDir             = configDir + "/certs.d"
)

// containerdConfig is the part of containerd's configuration that kubetend
// sets. containerd 2 split the CRI plugin of containerd 1 in two.
type containerdConfig struct {
	Version int `toml:"version"`
	Plugins struct {
		CRI     *criPlugin     `toml:"io.containerd.grpc.v1.cri,omitempty"`
		Runtime *runtimePlugin `toml:"io.containerd.cri.v1.runtime,omitempty"`
		Images  *imagesPlugin  `toml:"io.containerd.cri.v1.images,omitempty"`
	} `toml:"plugins"`
}

type criPlugin struct {
	runtimePlugin
	imagesPlugin
}

type runtimePlugin struct {
	RestrictOOMScoreAdj bool `toml:"restrict_oom_score_adj"`
	DisableHugetlb      bool `toml:"disable_hugetlb_controller"`
	PodsOwnDevices      bool `toml:"device_ownership_from_security_context,omitempty"`
	SELinux             bool `toml:"enable_selinux,omitempty"`
	CNI                 struct {
		BinDir  string   `toml:"bin_dir,omitempty"`
		BinDirs []string `toml:"bin_dirs,omitempty"`
		ConfDir string   `toml:"conf_dir"`
	} `toml:"cni"`
	Containerd struct {
		Runtimes map[string]runtimeHandler `toml:"runtimes"`
	} `toml:"containerd"`
}

type runtimeHandler struct {
	Type    string      `toml:"runtime_type"`
	Options runcOptions `toml:"options"`
}

type runcOptions struct {
	SystemdCgroup bool `json:"SystemdCgroup" toml:"SystemdCgroup"`
}

type imagesPlugin struct {
	SandboxImage string `toml:"sandbox_image,omitempty"`
	PinnedImages struct {
		Sandbox string `toml:"sandbox,omitempty"`
	} `toml:"pinned_images,omitempty"`
	PullWithSyncFS bool `toml:"image_pull_with_sync_fs,omitempty"`
	LocalPull      bool `toml:"use_local_image_pull,omitempty"`
	Registry       struct {
		ConfigPath string                   `toml:"config_path"`
		Configs    map[string]registryLogin `toml:"configs,omitempty"`
	} `toml:"registry"`
}

type registryLogin struct {
	Auth login `toml:"auth"`
}

func setUpContainerd(ctx context.Context, s Settings) (Setup, error) {
	program, installed := host.Program("containerd")
	if s.ProgramDirs != nil {
		program = filepath.Join(s.ProgramDirs[0], "containerd")
	} else if !installed {
		return Setup{}, failure(CodeNotInstalled, "containerd is not installed", nil, "Install containerd, or run `kubetend up` again.")
	}
	release, err := containerdVersion(ctx, program)
	if err != nil {
		return Setup{}, err
	}
	files, err := containerdFiles(s, release)
	if err != nil {
		return Setup{}, err
	}
	return Setup{
		Spec: supervisor.Spec{
			Name:  "containerd",
			Path:  program,
			Args:  []string{"--config", containerdConfigFile},
			Spare: []string{"containerd-shim*"},
		},
		files: files,
	}, nil
}

func containerdVersion(ctx context.Context, program string) (*version.Version, error) {
	const remedy = "Install containerd 1.6 or later, or remove the host's so that kubetend brings its own."
	out, err := output(ctx, queryTimeout, program, "--version")
	if err != nil {
		return nil, failure(CodeUnsupported, program+" does not run", err, remedy)
	}
	// It prints its name, its module, its version and its revision.
	if fields := strings.Fields(string(out)); len(fields) > 2 {
		if release, err := version.ParseGeneric(fields[2]); err == nil && release.AtLeast(version.MajorMinor(1, 6)) {
			return release, nil
		}
	}
	return nil, failure(CodeUnsupported, program+" is not containerd 1.6 or later", fmt.Errorf("its version is %.200q", out), remedy)
}

func containerdFiles(s Settings, release *version.Version) (map[string][]byte, error) {
	registries, err := parseRegistries(s.Config.Registries)
	if err != nil {
		return nil, err
	}
	// Logins go in the main file. hosts.toml could only send a fixed header,
	// which registries that hand out tokens refuse.
	byHost, err := logins(registries, registry.server)
	if err != nil {
		return nil, err
	}
	files := make(map[string][]byte)
	if files[containerdConfigFile], err = toml.Marshal(newContainerdConfig(s, release, byHost)); err != nil {
		return nil, fmt.Errorf("encode containerd's configuration: %w", err)
	}
	for _, r := range registries {
		if files[filepath.Join(hostsDir, r.host, "hosts.toml")], err = hostsFile(r); err != nil {
			return nil, fmt.Errorf("encode the mirrors of %s: %w", r.host, err)
		}
	}
	return files, nil
}

func newContainerdConfig(s Settings, release *version.Version, byHost map[string]login) containerdConfig {
	var runtime runtimePlugin
	runtime.RestrictOOMScoreAdj = !s.Facts.CanLowerOOMScore
	runtime.DisableHugetlb = !s.Facts.Hugetlb
	runtime.PodsOwnDevices = s.Config.EVE.Enabled // CDI writes to block volumes without root
	runtime.SELinux = s.Config.Runtime.SELinux
	runtime.CNI.ConfDir = s.Network.OrUsual().ConfDir
	runtime.Containerd.Runtimes = map[string]runtimeHandler{"runc": {
		Type:    "io.containerd.runc.v2",
		Options: runcOptions{SystemdCgroup: s.Facts.CgroupDriver == "systemd"},
	}}

	var images imagesPlugin
	images.PullWithSyncFS = release.AtLeast(version.MajorMinor(1, 7))
	images.Registry.ConfigPath = hostsDir
	images.Registry.Configs = make(map[string]registryLogin)
	for server, auth := range byHost {
		images.Registry.Configs[server] = registryLogin{auth}
	}

	if release.AtLeast(version.MajorMinor(2, 1)) {
		runtime.CNI.BinDirs = []string{s.Network.OrUsual().BinDir}
		images.LocalPull = true // the transfer service knows neither the logins nor the sync option
	} else {
		runtime.CNI.BinDir = s.Network.OrUsual().BinDir
	}

	var cfg containerdConfig
	if release.Major() == 1 {
		images.SandboxImage = s.SandboxImage
		cfg.Version, cfg.Plugins.CRI = 2, &criPlugin{runtime, images}
	} else {
		images.PinnedImages.Sandbox = s.SandboxImage
		cfg.Version, cfg.Plugins.Runtime, cfg.Plugins.Images = 3, &runtime, &images
	}
	return cfg
}

// hostEntry describes a registry or one of its mirrors in hosts.toml.
type hostEntry struct {
	Server       string   `toml:"server,omitempty"`
	Capabilities []string `toml:"capabilities,omitempty"`
	CA           string   `toml:"ca,omitempty"`
	SkipVerify   bool     `toml:"skip_verify,omitempty"`
	OverridePath bool     `toml:"override_path,omitempty"`
}

func hostsFile(r registry) ([]byte, error) {
	origin := hostEntry{CA: r.CAFile, SkipVerify: r.InsecureSkipVerify}
	if origin.CA != "" || origin.SkipVerify {
		origin.Server = "https://" + r.server() // containerd would speak plain HTTP to localhost
	}
	file, err := toml.Marshal(origin)
	if err != nil {
		return nil, err
	}
	// containerd 1.6 ignores a file without this table. It tries mirrors in the
	// file's order and the encoder sorts a map, so each is encoded by itself.
	const table = "[host]\n"
	file = append(file, table...)
	for _, m := range r.mirrors {
		entry, err := toml.Marshal(map[string]map[string]hostEntry{"host": {m.url.String(): {
			Capabilities: []string{"pull", "resolve"},
			CA:           m.CAFile,
			SkipVerify:   m.InsecureSkipVerify,
			OverridePath: strings.HasPrefix(m.url.Path, "/v2/"),
		}}})
		if err != nil {
			return nil, err
		}
		file = append(file, bytes.TrimPrefix(entry, []byte(table))...)
	}
	return file, nil
}

// dumpedSandboxImage reads the sandbox image from the default configuration of
// the host's containerd 2, which does not tell it over its socket. It returns
// "" if it cannot, and containerd then pulls that image when it needs it.
func dumpedSandboxImage(ctx context.Context) string {
	var cfg containerdConfig
	out, err := output(ctx, queryTimeout, "containerd", "config", "dump")
	if err != nil || toml.Unmarshal(out, &cfg) != nil || cfg.Plugins.Images == nil {
		return ""
	}
	return cfg.Plugins.Images.PinnedImages.Sandbox
}
