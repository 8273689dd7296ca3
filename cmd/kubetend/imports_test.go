package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kubetend/kubetend/"

// layers are the folders of internal/, from the top. docs/architecture.md says what each is for.
var layers = []string{"lab", "cli", "daemon", "eve", "control", "node", "distro", "addon", "cluster", "engine", "host", "artifact", "state", "config", "base"}

func TestAFolderImportsOnlyThoseBelowIt(t *testing.T) {
	layerOf := func(path string) (rank int, own bool) {
		rest, own := strings.CutPrefix(path, module+"internal/")
		folder, _, _ := strings.Cut(rest, "/")
		return slices.Index(layers, folder), own
	}
	list, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"internal/...").Output()
	if err != nil || !strings.Contains(string(list), module+"internal/state ") {
		t.Fatalf("list the packages: %v", err)
	}
	for line := range strings.Lines(string(list)) {
		importer, imports, _ := strings.Cut(line, " ")
		rank, _ := layerOf(importer)
		if rank < 0 {
			t.Errorf("%s is in no layer", importer)
		}
		for imported := range strings.FieldsSeq(imports) {
			if other, own := layerOf(imported); own && other < rank {
				t.Errorf("%s imports %s, which is above it", importer, imported)
			}
			if strings.HasPrefix(importer, module+"internal/node") && slices.ContainsFunc(plugged, func(name string) bool { return imported == module+"internal/"+name }) {
				t.Errorf("%s imports %s, which the daemon hands to the core", importer, imported)
			}
		}
	}
}

// plugged are the packages that the core knows only by interfaces.
var plugged = []string{"addon/longhorn", "distro/kubeadm", "distro/k3s"}

// Each of these adds megabytes to the binary, or work to the start of every command.
func TestHeavyPackagesStayOut(t *testing.T) {
	unlinked := []string{module + "internal/lab", "helm.sh", "k8s.io/cli-runtime", "k8s.io/kubectl", "k8s.io/client-go/util/certificate"}
	// When loaded, this one examines the terminal, and inside tmux runs that.
	unlinked = append(unlinked, "charm.land/lipgloss")
	// Leader election imports these, and the linker drops them for as long as nothing calls them.
	uncalled := map[string]bool{"k8s.io/client-go/kubernetes": true, "k8s.io/client-go/discovery": true, "k8s.io/client-go/informers": true}

	list, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".").Output()
	if err != nil || !strings.Contains(string(list), module+"internal/cluster/kube ") {
		t.Fatalf("list the packages: %v", err)
	}
	for line := range strings.Lines(string(list)) {
		importer, imports, _ := strings.Cut(line, " ")
		for imported := range strings.FieldsSeq(imports) {
			if uncalled[imported] && strings.HasPrefix(importer, module) {
				t.Errorf("%s imports %s; use kube.API", importer, imported)
			}
			for _, tree := range unlinked {
				if strings.HasPrefix(imported+"/", tree+"/") && !strings.HasPrefix(importer, tree) {
					t.Errorf("%s imports %s", importer, imported)
				}
			}
		}
	}
}
