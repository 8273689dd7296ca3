package lab

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Cache is the folder that holds everything of the lab's: what was prepared for
// it, and its hosts' disks.
type Cache string

// DefaultCache returns the cache that KUBETEND_LAB_CACHE names, or the usual one.
func DefaultCache() (Cache, error) {
	// Sockets live in the cache, and their paths are short.
	const longest = 64
	dir, err := filepath.Abs(cmp.Or(os.Getenv("KUBETEND_LAB_CACHE"), "/var/cache/kubetend-lab"))
	if err != nil {
		return "", err
	}
	if len(dir) > longest {
		return "", fmt.Errorf("KUBETEND_LAB_CACHE is %q: choose a path of at most %d bytes", dir, longest)
	}
	return Cache(dir), nil
}

// Default names the bundle that a user would make: of the default version, with its runtime.
const Default = "default"

// Versions lists the older Kubernetes releases for which hosts have a bundle, of
// kubeadm and of k3s. Those of kubeadm leave the runtime to the host.
func Versions() []string { return []string{"v1.33.4", "v1.34.3"} }

// Between lists the releases on the way from those to the default. Only the long
// scenarios prepare their bundles.
func Between() []string { return []string{"v1.35.12", "v1.36.8"} }

// LastRelease is the commit of kubetend that users last got.
const LastRelease = "aaa725f"

// Path returns the place of something in the cache.
func (c Cache) Path(elements ...string) string {
	return filepath.Join(string(c), filepath.Join(elements...))
}

// Bundle returns the path of a release's bundle.
func (c Cache) Bundle(version string) string {
	return c.Path("bundle-"+version, version+".tar")
}

// Kubernetes returns the folder of a release's programs.
func (c Cache) Kubernetes(version string) string {
	return c.Path("kubernetes-" + version)
}

// K3sBuild ends the names of the lab's releases of k3s.
const K3sBuild = "+k3s1"

// Released returns the program of [LastRelease].
func (c Cache) Released() string { return c.Path("released-kubetend", "kubetend") }

// ReleasedBundle returns the bundle that it has made of its own default versions.
func (c Cache) ReleasedBundle() string { return c.Path("released-bundle", "bundle.tar") }

// Conformance returns the files of Kubernetes's own suite, by their names in a host's /srv/conformance.
func (c Cache) Conformance() map[string]string {
	return map[string]string{
		"e2e.test": c.Path("conformance", "e2e.test"), "ginkgo": c.Path("conformance", "ginkgo"), "images.tar": c.Path("conformance-images", "images.tar"),
	}
}

// VMImage returns the folder that holds a virtual machine's system.
func (c Cache) VMImage() string { return c.Path("vm-image") }

// VMBundles returns the disk on which a virtual machine finds its bundles.
func (c Cache) VMBundles() string { return c.Path("vm-bundles", "bundles.img") }

// K3s returns the folder that holds a release's "k3s" and its air-gap images.
func (c Cache) K3s(version string) string { return c.Path("k3s-" + version) }

// S3Server is SeaweedFS, which only a machine with micromamba has.
func (c Cache) S3Server() string { return c.Path("seaweedfs", "weed") }

// Helm is there on the same terms.
func (c Cache) Helm() string { return c.Path("helm", "helm") }

// TestLock returns the lock that a test holds while it uses the lab TestName.
func (c Cache) TestLock() *flock.Flock {
	return flock.New(c.Path("tests.lock"))
}
