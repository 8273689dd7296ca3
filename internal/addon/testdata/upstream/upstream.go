// Package upstream gives tests the manifests that the catalogue would download.
package upstream

import (
	"embed"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

// Variable names the folder with real manifests, which are no part of the project.
const Variable = "KUBETEND_MANIFESTS"

//go:embed standins
var standIns embed.FS

// File returns the real manifest if the folder has it, and else a stand-in with
// the names that the catalogue relies on. With neither, the test is skipped,
// or fails if KUBETEND_LAB_REQUIRED is set.
func File(t testing.TB, name, version string) (data []byte, genuine bool) {
	t.Helper()
	stored := map[string]string{
		"longhorn.yaml":          "longhorn-" + version + ".yaml",
		"uninstall.yaml":         "longhorn-uninstall-" + version + ".yaml",
		"multus-daemonset.yml":   "multus-" + version + ".yaml",
		"kubevirt-operator.yaml": "kubevirt-operator-" + version + ".yaml",
	}[name]
	if stored == "" {
		stored = name
	}
	if data, err := os.ReadFile(filepath.Join(os.Getenv(Variable), stored)); err == nil {
		return data, true
	}
	data, err := standIns.ReadFile("standins/" + name)
	// CI's folder lacks these two. docs/catalog.md says so.
	if err != nil && (stored == "longhorn-v1.12.1.yaml" || stored == "kubevirt-operator-v1.9.0.yaml") {
		t.Skipf("%s names no folder with the optional %s", Variable, stored)
	}
	if err != nil {
		testenv.Skipf(t, "%s names no folder with %s", Variable, stored)
	}
	return data, false
}
