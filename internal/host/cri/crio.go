package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const (
	crioRegistriesDir = configDir + "/registries.conf.d"
	crioAuthFile      = configDir + "/auth.json"

	// crioStagedImage holds one image on its way into CRI-O's storage.
	crioStagedImage = layout.StateDir + "/image.tar"
)

// crioLocation is a registry or a mirror in registries.conf.
type crioLocation struct {
	Location string         `toml:"location"`
	Insecure bool           `toml:"insecure,omitempty"`
	Mirrors  []crioLocation `toml:"mirror,omitempty"`
}

// setUpCRIO uses flags, which win over the host's files and leave the rest of them in force.
func setUpCRIO(s Settings) (Setup, error) {
	program, ok := host.Program("crio")
	if !ok {
		return Setup{}, failure(CodeNotInstalled, "CRI-O is not installed", nil, "Install CRI-O.")
	}
	args := []string{
		"--listen=" + Runtime{Endpoint: crioEndpoint}.socket(),
		"--cgroup-manager=" + s.Facts.CgroupDriver,
		"--pause-image=" + s.SandboxImage,
		"--cni-config-dir=" + s.Network.OrUsual().ConfDir,
		"--cni-plugin-dir=" + s.Network.OrUsual().BinDir,
		"--internal-repair",
	}
	if s.Facts.CgroupDriver != "systemd" {
		args = append(args, "--conmon-cgroup=pod") // the default is a systemd slice
	}

	files := make(map[string][]byte)
	if len(s.Config.Registries) > 0 {
		args = append(args, "--registries-conf-dir="+crioRegistriesDir, "--global-auth-file="+crioAuthFile)
		var err error
		if files, err = crioRegistryFiles(s); err != nil {
			return Setup{}, err
		}
	}
	return Setup{Spec: supervisor.Spec{Name: "crio", Path: program, Args: args, Spare: []string{"conmon", "conmonrs"}}, files: files}, nil
}

func crioRegistryFiles(s Settings) (map[string][]byte, error) {
	registries, err := parseRegistries(s.Config.Registries)
	if err != nil {
		return nil, err
	}
	byHost, err := logins(registries, func(r registry) string { return r.host })
	if err != nil {
		return nil, err
	}
	auth, err := json.Marshal(map[string]map[string]login{"auths": byHost})
	if err != nil {
		return nil, fmt.Errorf("encode CRI-O's logins: %w", err)
	}

	var locations []crioLocation
	for _, r := range registries {
		location := crioLocation{Location: r.host, Insecure: r.InsecureSkipVerify}
		for _, m := range r.mirrors {
			prefix := strings.TrimPrefix(path.Clean("/"+m.url.Path)+"/", "/v2/")
			location.Mirrors = append(location.Mirrors, crioLocation{
				Location: path.Join(m.url.Host, prefix),
				Insecure: m.InsecureSkipVerify || m.url.Scheme == "http",
			})
		}
		locations = append(locations, location)
	}
	conf, err := toml.Marshal(map[string][]crioLocation{"registry": locations})
	if err != nil {
		return nil, fmt.Errorf("encode CRI-O's registries: %w", err)
	}
	return map[string][]byte{crioAuthFile: auth, crioRegistriesDir + "/kubetend.conf": conf}, nil
}

// loadIntoCRIO copies an image into the storage that CRI-O shares with skopeo
// and podman. CRI-O has no call for that.
func loadIntoCRIO(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) error {
	var command []string
	if skopeo, ok := host.Program("skopeo"); ok {
		command = []string{skopeo, "copy", "--quiet", "oci-archive:" + crioStagedImage, "containers-storage:" + image.Name}
	} else if podman, ok := host.Program("podman"); ok {
		command = []string{podman, "load", "--quiet", "--input", crioStagedImage}
	} else {
		return failure(CodeNoLoader, "CRI-O needs skopeo or podman to load the bundle's images, and neither is installed", nil,
			"Install skopeo or podman.")
	}
	// Neither program can pick an image from an archive by containerd's name for it.
	if err := os.MkdirAll(layout.StateDir, 0o700); err != nil {
		return err
	}
	staged, err := os.Create(crioStagedImage)
	if err != nil {
		return err
	}
	if err = errors.Join(archive.Export(image, staged), staged.Close()); err == nil {
		_, err = output(ctx, transferTimeout, command[0], command[1:]...)
	}
	return errors.Join(err, os.Remove(crioStagedImage))
}
