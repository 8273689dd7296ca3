package main

import (
	"os/exec"
	"strings"
	"testing"
)

const module = "github.com/kubetend/kubetend/"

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
