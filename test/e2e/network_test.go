//go:build lab && e2e

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// TestWithoutABundle starts from a host with no runtime and no plugins. Its only
// way to the mirrors is a proxy, which refuses all other traffic.
func TestWithoutABundle(t *testing.T) {
	lab := labtest.Start(t, 2)
	h, server := hostOf(t, lab, 1), hostOf(t, lab, 2)
	startSites(server)
	h.sh("rm -r /usr/bin/containerd* /usr/bin/ctr /usr/sbin/runc /usr/lib/cni; rm -f /usr/bin/runc")

	const config = `
proxy: {http: "http://10.77.0.12:3128", https: "http://10.77.0.12:3128"}
artifacts: {mirror: "http://files.lab.test"}
registries:
  registry.k8s.io: &mirrored
    mirrors: [{url: "http://images.lab.test", username: edge, passwordFile: /root/password}]
  lab.test: *mirrored
`
	h.WriteFile("/root/password", "wrong\n", 0o600)
	h.want(h.withConfig(config, "doctor"), 1, "cannot be pulled", "kube-apiserver")

	h.WriteFile("/root/password", "open-sesame\n", 0o600)
	server.sh(": >/srv/refused")
	h.want(h.withConfig(config, "up"), 0, "kubelet", "pulling")
	h.startWeb()
	h.awaitWeb()
	h.empty("what else reached the proxy", server.sh("cat /srv/refused"))
	h.wantNotShown("open-sesame")

	// Once it has everything, it boots without a network.
	server.PowerCut()
	h.reboot()
	h.awaitReady()
	h.awaitWeb()
	h.Must("kubetend", "reset", "--yes")
	h.wantGone()
}

// startSites lays out the lab's programs as the official sites do, and runs this
// test program on the host to serve them.
func startSites(h host) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		h.t.Fatal(err)
	}
	h.WriteFile("/root/sites", string(self), 0o755)
	h.sh(strings.NewReplacer(
		"$ARCH", runtime.GOARCH, "$CONTAINERD", release.Containerd[1:], "$RUNC", release.Runc, "$CNI", release.CNIPlugins,
	).Replace(`
		into() { mkdir -p /srv/files/$1; cd /srv/files/$1; }
		into dl.k8s.io/release/` + current + `/bin/linux/$ARCH
		tar -xf ` + bundle + `
		mkdir /srv/images; tar -xf images.tar -C /srv/images
		for f in kubeadm kubelet kubectl; do sha256sum $f | cut -c-64 >$f.sha256; done

		into github.com/containerd/containerd/releases/download/v$CONTAINERD
		f=containerd-static-$CONTAINERD-linux-$ARCH.tar.gz
		tar -c -C /usr bin/containerd bin/containerd-shim-runc-v2 bin/ctr | gzip -1 >$f; sha256sum $f >$f.sha256sum

		into github.com/opencontainers/runc/releases/download/$RUNC
		cp $(command -v runc) runc.$ARCH; sha256sum runc.$ARCH >runc.sha256sum

		into github.com/containernetworking/plugins/releases/download/$CNI
		f=cni-plugins-linux-$ARCH-$CNI.tgz
		tar -c -C /usr/lib/cni ./bridge ./host-local ./loopback ./portmap | gzip -1 >$f; sha256sum $f >$f.sha256

		SERVE_SITES=1 setsid /root/sites >/var/log/sites.log 2>&1 &`))
	h.await(":3128", "ss", "-Hltn")
}

func TestMain(m *testing.M) {
	if os.Getenv("SERVE_SITES") != "" {
		log.Fatal(serveSites())
	}
	flag.DurationVar(&waitTimeout, "wait-timeout", waitTimeout, "how long each wait of a scenario may take")
	os.Exit(m.Run())
}

func serveSites() error {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	if err := pushImages(images); err != nil {
		return err
	}
	files := http.FileServer(http.Dir("/srv/files"))
	return http.ListenAndServe(":3128", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.Host == "files.lab.test":
			files.ServeHTTP(w, r)
		case r.Host == "images.lab.test" && user+":"+password == "edge:open-sesame":
			images.ServeHTTP(w, r)
		case r.Host == "images.lab.test":
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.Error(w, fmt.Sprint("refused: ", os.WriteFile("/srv/refused", []byte(r.Host), 0o644)), http.StatusForbidden)
		}
	}))
}

func pushImages(to http.Handler) error {
	server := httptest.NewServer(to)
	defer server.Close()
	index, err := layout.ImageIndexFromPath("/srv/images")
	if err != nil {
		return err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	for _, entry := range manifest.Manifests {
		_, repository, _ := strings.Cut(entry.Annotations["io.containerd.image.name"], "/")
		ref, errRef := name.ParseReference(path.Join(server.Listener.Addr().String(), repository))
		image, errImage := index.Image(entry.Digest)
		if err := errors.Join(errRef, errImage); err != nil {
			return err
		}
		if err := remote.Write(ref, image); err != nil {
			return err
		}
	}
	return nil
}
