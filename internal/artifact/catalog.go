// Package artifact gets the programs and images that a node runs: into the
// node's store, or into a bundle for a node that has no network.
package artifact

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

// component is something that its makers publish as one file: a program, or a
// gzipped tar of programs. In its templates, {version} is v1.2.3, {number} is 1.2.3,
// and {-arch} is empty for amd64.
type component struct {
	name    string
	version string
	// url and checksum are templates. The latter is a name in the former's folder.
	url, checksum string
	// local is the template of a pattern that finds the file in a folder.
	local string

	// archiveDir is where a tar keeps its programs. It is empty for a bare program.
	archiveDir string
	// programs must all be there. Others in a tar are taken only with takeAll.
	programs []string
	takeAll  bool
}

// The distributions' own components.
const (
	kubeadm = "kubeadm"
	kubelet = "kubelet"
	kubectl = "kubectl"
	k3s     = "k3s"
)

// kit is what a distribution publishes.
type kit struct {
	programs func(version string) []component
	// These two settle a bundle's version, and return the images that it must have.
	fromFolder, fromNetwork func(*draft, context.Context) ([]string, error)
}

func kitOf(d config.Distribution) kit {
	if d == config.K3s {
		return kit{k3sComponents, (*draft).askLocalK3s, (*draft).fetchK3sImages}
	}
	return kit{kubernetesComponents, (*draft).askLocalKubeadm, (*draft).askDownloadedKubeadm}
}

// The components of a container runtime.
const (
	Containerd = "containerd"
	Runc       = "runc"
	CNIPlugins = "cni-plugins"
)

// runtimeComponents returns the three at their current versions.
func runtimeComponents() []component {
	return []component{{
		name: Containerd, version: release.Containerd,
		// The static build does not depend on the host's C library.
		url:        "https://github.com/containerd/containerd/releases/download/{version}/containerd-static-{number}-linux-{arch}.tar.gz",
		checksum:   "containerd-static-{number}-linux-{arch}.tar.gz.sha256sum",
		local:      "containerd-*-linux-{arch}.tar.gz",
		archiveDir: "bin",
		programs:   []string{"containerd", "containerd-shim-runc-v2", "ctr"},
	}, {
		name: Runc, version: release.Runc,
		url:      "https://github.com/opencontainers/runc/releases/download/{version}/runc.{arch}",
		checksum: "runc.sha256sum",
		local:    "runc.{arch}",
		programs: []string{"runc"},
	}, {
		name: CNIPlugins, version: release.CNIPlugins,
		url:        "https://github.com/containernetworking/plugins/releases/download/{version}/cni-plugins-linux-{arch}-{version}.tgz",
		checksum:   "cni-plugins-linux-{arch}-{version}.tgz.sha256",
		local:      "cni-plugins-linux-{arch}-*.tgz",
		archiveDir: ".",
		programs:   []string{"bridge", "host-local", "loopback", "portmap"},
		takeAll:    true,
	}}
}

// runtimeComponent returns one of them at some version. It has no name if there is none such.
func runtimeComponent(name, version string) component {
	for _, c := range runtimeComponents() {
		if c.name == name {
			c.version = version
			return c
		}
	}
	return component{}
}

// stepPrefix begins the component's name of a bundle's containerd that is only
// a step on the way to its newest. A bundle has each name once.
const stepPrefix = Containerd + "-"

func containerdStep(version string) component {
	c := runtimeComponent(Containerd, version)
	c.name = stepPrefix + version
	return c
}

func (c component) expand(template, arch string) string {
	return strings.NewReplacer(
		"{version}", strings.ReplaceAll(c.version, "+", "%2B"), "{number}", strings.TrimPrefix(c.version, "v"),
		"{arch}", arch, "{-arch}", strings.TrimSuffix("-"+arch, "-amd64"),
	).Replace(template)
}

// fileName is the name under which the component is published.
func (c component) fileName(arch string) string { return path.Base(c.expand(c.url, arch)) }

func (c component) published(arch string, digests map[string]string) download.File {
	url, name := c.expand(c.url, arch), c.fileName(arch)
	return download.File{URL: url, ChecksumURL: strings.TrimSuffix(url, name) + c.expand(c.checksum, arch), SHA256: digests[name]}
}

// checkPin compares a file's digest with the operator's, if there is one.
func checkPin(digests map[string]string, name, sum string) error {
	if pin := digests[name]; pin != "" && pin != sum {
		return fmt.Errorf("%s has SHA-256 %s, but artifacts.digests says %s", name, sum, pin)
	}
	return nil
}

// CheckArch refuses an architecture that has no releases.
func CheckArch(arch string) error {
	if arch != "amd64" && arch != "arm64" {
		return fmt.Errorf("the architecture must be amd64 or arm64, not %.20q", arch)
	}
	return nil
}

// Versions become parts of paths and URLs.
var fullVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]{1,40})?$`)

// ParseVersion returns a Kubernetes version with its leading v.
func ParseVersion(text string) (string, error) {
	version := "v" + strings.TrimPrefix(text, "v")
	if !fullVersion.MatchString(version) {
		return "", fmt.Errorf("%.60q is not a version such as %s", text, release.NewestKubernetes)
	}
	return version, nil
}
