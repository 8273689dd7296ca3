package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

// headersOnly is a tarball that declares entries and holds no content.
func headersOnly(headers ...tar.Header) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, header := range headers {
		world.Must(0, archive.WriteHeader(&header))
	}
	world.Must(0, zipped.Close())
	return out.Bytes()
}

func TestBadReleasesAreRefused(t *testing.T) {
	good := world.CNIPlugins(arch)
	for want, data := range map[string][]byte{
		"not a gzipped tar":                   []byte("<html>not found</html>"),
		"unexpected EOF":                      good[:len(good)/2],
		`"../bridge" leaves`:                  headersOnly(tar.Header{Name: "../bridge"}),
		`"/bridge" leaves`:                    headersOnly(tar.Header{Name: "/bridge"}),
		"is a link":                           headersOnly(tar.Header{Name: "bridge", Typeflag: tar.TypeSymlink, Linkname: "other"}),
		"limit of 1 GiB":                      headersOnly(tar.Header{Name: "bridge", Size: maxUnpackedSize + 1}),
		"limit of 1000":                       headersOnly(slices.Repeat([]tar.Header{{Name: "note"}}, maxEntries+1)...),
		"bridge is not a Linux program":       world.Tarball(map[string][]byte{"bridge": []byte("text")}),
		"is built for " + world.OtherArch():   world.CNIPlugins(world.OtherArch()),
		"lacks host-local, loopback, portmap": world.Tarball(map[string][]byte{"bridge": world.Program(arch, "")}),
	} {
		file, s := filepath.Join(t.TempDir(), "release"), slot{runtimeComponent(CNIPlugins, ""), t.TempDir()}
		put(file, data)
		world.WantError(t, s.install(file, receipt{}), want)
		wantEntries(t, s.dir)
	}
}
