// Package world stands in for the release sites and for registries, on loopback,
// in the tests of several packages.
package world

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/release"
)

// Must returns value, or panics: for setting tests up.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OtherArch is the architecture that this machine does not have.
func OtherArch() string { return map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH] }

// Program returns the head of an ELF file for arch, followed by text.
func Program(arch, text string) []byte {
	head := append([]byte("\x7fELF\x02\x01\x01"), make([]byte, 13)...)
	head[18] = map[string]byte{"amd64": 62, "arm64": 183}[arch]
	return append(head, text...)
}

// Kubeadm returns a program that runs here and lists two images.
var Kubeadm = sync.OnceValue(func() []byte { //nolint:gochecknoglobals // built once for all of a package's tests
	dir := Must(os.MkdirTemp("", "kubeadm"))
	defer func() { Must(0, os.RemoveAll(dir)) }()
	file := filepath.Join(dir, "kubeadm")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", file, "github.com/kubetend/kubetend/internal/artifact/testdata/kubeadm")
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	return Must(os.ReadFile(file))
})

// Tarball returns a gzipped tar in which every program is executable.
func Tarball(files map[string][]byte) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: name, Size: int64(len(files[name])), Mode: 0o644}
		if bytes.HasPrefix(files[name], []byte("\x7fELF")) {
			header.Mode = 0o755
		}
		Must(0, archive.WriteHeader(header))
		Must(archive.Write(files[name]))
	}
	Must(0, archive.Close())
	Must(0, zipped.Close())
	return out.Bytes()
}

// Containerd returns a release of containerd.
func Containerd(arch, version string) []byte {
	files := map[string][]byte{}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "containerd-stress", "ctr"} {
		files["bin/"+name] = Program(arch, name+" "+version)
	}
	return Tarball(files)
}

// CNIPlugins returns a release of the CNI plugins.
func CNIPlugins(arch string) []byte {
	files := map[string][]byte{"./LICENSE": []byte("text"), "./README.md": []byte("text")}
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap", "vlan"} {
		files["./"+name] = Program(arch, name)
	}
	return Tarball(files)
}

// Sites holds the official releases. Its URL is a mirror, and as a transport it
// plays the sites themselves.
type Sites struct {
	URL string

	mu       sync.Mutex
	files    map[string][]byte // by host and path
	requests []string
}

// NewSites serves the tested releases for both architectures.
func NewSites(t testing.TB) *Sites {
	s := &Sites{files: map[string][]byte{}}
	runcSums := []byte("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n")
	const runc = "github.com/opencontainers/runc/releases/download/" + release.Runc + "/runc."
	for _, arch := range []string{"amd64", "arm64"} {
		for _, version := range []string{release.OldestKubernetes, release.NewestKubernetes} {
			for _, name := range []string{"kubeadm", "kubelet", "kubectl"} {
				s.PublishKubernetes(version, arch, name, Program(arch, name+" "+version))
			}
		}
		for _, version := range release.BundledContainerds() {
			s.PublishContainerd(version, arch)
		}

		s.files[runc+arch] = Program(arch, "runc")
		runcSums = append(runcSums, sumLine(runc+arch, s.files[runc+arch])...)

		cni := fmt.Sprintf("github.com/containernetworking/plugins/releases/download/%s/cni-plugins-linux-%s-%[1]s.tgz", release.CNIPlugins, arch)
		s.files[cni] = CNIPlugins(arch)
		s.files[cni+".sha256"] = []byte(sumLine(cni, s.files[cni]))
	}
	s.files[runc+"sha256sum"] = append(runcSums, "-----BEGIN PGP SIGNATURE-----\n\nAAAA\n-----END PGP SIGNATURE-----\n"...)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// PublishKubernetes adds or replaces one of Kubernetes's programs.
func (s *Sites) PublishKubernetes(version, arch, name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file := path.Join("dl.k8s.io/release", version, "bin/linux", arch, name)
	s.files[file], s.files[file+".sha256"] = content, fmt.Appendf(nil, "%x", sha256.Sum256(content))
}

// PublishContainerd adds a release of containerd.
func (s *Sites) PublishContainerd(version, arch string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file := fmt.Sprintf("github.com/containerd/containerd/releases/download/%s/containerd-static-%s-linux-%s.tar.gz", version, version[1:], arch)
	s.files[file] = Containerd(arch, version)
	s.files[file+".sha256sum"] = []byte(sumLine(file, s.files[file]))
}

// PublishK3s adds a release of k3s, whose one list of sums has all files of an architecture.
func (s *Sites) PublishK3s(version, arch string, assets map[string][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir := path.Join("github.com/k3s-io/k3s/releases/download", version)
	sums := path.Join(dir, "sha256sum-"+arch+".txt")
	for name, content := range assets {
		s.files[path.Join(dir, name)], s.files[sums] = content, append(s.files[sums], sumLine(name, content)...)
	}
}

func sumLine(file string, content []byte) string {
	return fmt.Sprintf("%x  %s\n", sha256.Sum256(content), path.Base(file))
}

// Requests returns the names of the files asked for since the last call.
func (s *Sites) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

func (s *Sites) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, path.Base(r.URL.Path))
	content, ok := s.files[strings.TrimPrefix(r.URL.Path, "/")]
	s.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

// RoundTrip answers without a connection.
func (s *Sites) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Path = "/" + r.URL.Host + r.URL.Path
	answer := httptest.NewRecorder()
	s.ServeHTTP(answer, r)
	return answer.Result(), nil
}
