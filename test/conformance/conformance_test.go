//go:build lab && e2e

package conformance

import (
	"encoding/xml"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

var focus = flag.String("focus", "", "run only those of a part's specs that match this pattern")

// The first two parts take about as long as each other.
const firstPart = "sig-api-machinery || sig-apps || sig-auth || sig-cli"

func TestConformance(t *testing.T) {
	for _, part := range []struct {
		name, labels string
		processes    int
	}{
		{"1", "!Serial && (" + firstPart + ")", 10},
		{"2", "!Serial && !(" + firstPart + ")", 10},
		{"serial", "Serial", 1},
	} {
		t.Run(part.name, func(t *testing.T) {
			h := startCluster(t)
			out := h.Run("/srv/conformance/ginkgo", "--no-color", "--silence-skips", "--timeout=55m", fmt.Sprint("--procs=", part.processes),
				"--label-filter=Conformance && "+part.labels, "--focus="+*focus, "--output-dir=/var/log", "--junit-report=conformance.xml",
				"/srv/conformance/e2e.test", "--", "--kubectl-path=/usr/bin/kubectl", "--disable-log-dump")
			save(t, part.name+".log", out.String())
			report := h.Must("cat", "/var/log/conformance.xml")
			save(t, part.name+".xml", report)
			judge(t, report)
		})
	}
}

// startCluster returns the control plane of two nodes that have had no config.
func startCluster(t *testing.T) *labtest.Host {
	const bundle = "/srv/bundles/default.tar"
	lab := labtest.Start(t, 2)
	h := lab.Host(1)
	h.Must("kubetend", "up", "--bundle", bundle)
	lab.Host(2).Must("kubetend", "up", "--bundle", bundle, "--join", strings.TrimSpace(h.Must("kubetend", "token", "create", "--role", "worker")))
	for n := 1; n <= 2; n++ {
		lab.Host(n).Must("sh", "-ec", `images=/srv/conformance/images.tar
			for image in $(tar -tf $images); do tar -xOf $images $image | /var/lib/kubetend/artifacts/runtime/containerd/bin/ctr -n k8s.io images import --local -; done`)
	}
	return h
}

// save keeps a file in the checkout's test-logs/conformance.
func save(t *testing.T, name, content string) {
	dir := filepath.Join(filepath.Dir(labtest.Require(t)), "test-logs", "conformance")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

type spec struct {
	Name    string `xml:"name,attr"`
	Status  string `xml:"status,attr"`
	Failure struct {
		Message string `xml:"message,attr"`
	} `xml:"failure"`
	Skipped struct {
		Message string `xml:"message,attr"`
	} `xml:"skipped"`
}

// judge lets a spec fail only if the manual names it, with the reason.
func judge(t *testing.T, text string) {
	var report struct {
		Specs []spec `xml:"testsuite>testcase"`
	}
	if err := xml.Unmarshal([]byte(text), &report); err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/conformance.md")
	if err != nil {
		t.Fatal(err)
	}
	var passed, failed int
	for _, s := range report.Specs {
		isSpec := strings.HasPrefix(s.Name, "[It]")
		name, _, _ := strings.Cut(strings.TrimPrefix(s.Name, "[It] "), " [Conformance]")
		switch {
		case s.Status == "passed" && isSpec:
			passed++
		// Ginkgo gives no reason for one that belongs to another part.
		case s.Status == "passed", s.Status == "pending", s.Status == "skipped" && s.Skipped.Message == "skipped":
		case isSpec && strings.Contains(string(manual), "`"+name+"`"):
			failed++
			t.Logf("%s, as the manual says: %s", s.Status, name)
		default:
			failed++
			t.Errorf("%s: %s\n%.500s", s.Status, name, s.Failure.Message+s.Skipped.Message)
		}
	}
	if t.Logf("%d passed, and %d did not", passed, failed); passed == 0 {
		t.Error("no spec has passed")
	}
}
