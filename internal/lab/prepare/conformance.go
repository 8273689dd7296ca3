package prepare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
)

// conformance builds Kubernetes's own suite, and stand-ins for the published images that its specs run.
func (b Builder) conformance(ctx context.Context) error {
	module := b.kubernetesModule(release.NewestKubernetes)
	key, err := digest(filepath.Join(module, "go.mod"), filepath.Join(module, "go.sum"))
	if err != nil {
		return err
	}
	programs := entry{dir: filepath.Dir(b.Cache.Conformance()["e2e.test"]), key: key}
	err = b.ensure(programs, func(dir string) error {
		how := stamped(release.NewestKubernetes)
		for _, program := range []string{
			"github.com/onsi/ginkgo/v2/ginkgo", "k8s.io/kubernetes/test/images/agnhost", "k8s.io/kubernetes/test/images/nonewprivs", "k8s.io/sample-apiserver",
		} {
			if err := how.run(ctx, module, program, dir); err != nil {
				return err
			}
		}
		_, err := run(ctx, "env", "CGO_ENABLED=0", "go", "-C", module, "test", "-c", "-vet=off", "-ldflags=-s -w "+how.link, "-o", dir, "k8s.io/kubernetes/test/e2e")
		return err
	})
	if err != nil {
		return err
	}
	recipe, errRecipe := digest(filepath.Join(b.Checkout, "internal/lab/prepare/conformance.go"))
	source, errSource := run(ctx, "go", "-C", module, "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubernetes")
	if err := errors.Join(errRecipe, errSource); err != nil {
		return err
	}
	archive := b.Cache.Conformance()["images.tar"]
	return b.ensure(entry{dir: filepath.Dir(archive), key: key + recipe}, func(dir string) error {
		s := suite{programs, filepath.Join(strings.TrimSpace(source), "test/images")}
		return s.writeImages(ctx, filepath.Join(dir, filepath.Base(archive)))
	})
}

// suite is what its images are made of.
type suite struct {
	programs entry
	// sources is the folder of upstream's, with the files that they serve.
	sources string
}

// writeImages makes a tar of one archive for each image.
func (s suite) writeImages(ctx context.Context, file string) error {
	names, err := run(ctx, s.programs.file("e2e.test"), "--list-images")
	if err != nil {
		return err
	}
	dir := file + ".d"
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for i, name := range strings.Fields(names) {
		kind, _, _ := strings.Cut(path.Base(name), ":")
		if !strings.Contains(name, "/e2e-test-images/") {
			continue
		}
		img, err := s.image(ctx, kind)
		if img != nil && err == nil {
			// Specs tell two releases of an image apart by their IDs.
			img.config.Labels = map[string]string{"name": name}
			err = img.write(name, filepath.Join(dir, strconv.Itoa(i)+".tar"))
		}
		if err != nil {
			return fmt.Errorf("make the image %s: %w", name, err)
		}
	}
	return errors.Join(archiveFolder(dir, file), os.RemoveAll(dir))
}

// image returns nil for one that no conformance spec runs.
func (s suite) image(ctx context.Context, kind string) (*image, error) {
	img, err := shellImage(ctx)
	if err != nil {
		return nil, err
	}
	img.texts["/etc/passwd"] = "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
	img.texts["/etc/group"] = "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnobody:x:65534:\n"
	img.links["/usr/bin"], img.links["/sbin"] = "/bin", "/bin"
	// Debian's busybox has a shell that prefers its own nc, and drops variables with a hyphen in their names.
	img.links["/bin/sh"] = "bash"
	if err := addTools(ctx, img, "bash"); err != nil {
		return nil, err
	}
	switch kind {
	case "busybox":
	case "nginx":
		img.texts["/usr/share/nginx/html/index.html"] = "A page.\n"
		img.config.Cmd = []string{"httpd", "-f", "-h", "/usr/share/nginx/html"}
	case "glibc-dns-testing":
		err = addTools(ctx, img, "dig", "getent")
	case "nonewprivs":
		img.setuid, img.config.Cmd = "/usr/local/bin/nnp", []string{"nnp"}
		img.files[img.setuid] = s.programs.file(kind)
	case "sample-apiserver":
		img.files["/"+kind], img.config.Entrypoint, img.config.Cmd = s.programs.file(kind), []string{"/" + kind}, nil
	case "kitten", "nautilus":
		img.files["/agnhost"], img.config.Entrypoint, img.config.Cmd = s.programs.file("agnhost"), []string{"/agnhost"}, []string{"test-webserver"}
		img.files["/data.json"] = filepath.Join(s.sources, kind, "html/data.json")
	case "agnhost":
		img.files["/agnhost"], img.config.Entrypoint, img.config.Cmd = s.programs.file(kind), []string{"/agnhost"}, []string{"pause"}
		img.links["/agnhost-2"], img.texts["/uploads/.keep"] = "agnhost", ""
		for _, name := range []string{"/localhost.crt", "/localhost.key"} {
			img.files[name] = filepath.Join(s.sources, "agnhost/porter", name)
		}
		err = addTools(ctx, img, "curl", "dig", "getent", "nc", "ss")
	default:
		return nil, nil
	}
	return img, err
}

// addTools takes the machine's programs, in place of any applets of their names.
func addTools(ctx context.Context, img *image, names ...string) error {
	for _, name := range names {
		source, err := exec.LookPath(name)
		if err != nil {
			return err
		}
		delete(img.links, "/bin/"+name)
		if err := img.addProgram(ctx, "/bin/"+name, source); err != nil {
			return err
		}
	}
	return nil
}
