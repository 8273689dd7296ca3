//go:build lab && e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// TestTheDriversContract holds the real drivers to the test that the simulated ones pass.
func TestTheDriversContract(t *testing.T) {
	labtest.Require(t)
	path := filepath.Join(t.TempDir(), "sim.test")
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-ldflags=-s -w", "-o", path, "../sim").CombinedOutput(); err != nil {
		t.Fatalf("build the test: %v\n%s", err, output)
	}
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	eachDriver(t, func(t *testing.T, d driver) {
		h := hostOf(t, labtest.Start(t, 1), 1)
		h.WriteFile("/root/sim.test", string(program), 0o755)
		d.firstBoot(h, d.new())
		keepContract(h, "first")
		// This moves k3s's data to etcd.
		h.token("control-plane")
		keepContract(h, "second")
	})
}

func keepContract(h host, marker string) {
	h.kubectl("create", "configmap", marker)
	// Without that file, the host's init starts no other daemon.
	h.sh(`pid=$(cat /run/kubetend/daemon.pid); rm /run/kubetend/daemon.pid; kill $pid; flock /run/kubetend/daemon.lock true`)
	h.want(h.Run("/root/sim.test", "-test.run", "^TestDriverContract$", "-test.v", "-contract.host"), 0, "--- PASS: TestDriverContract")
	h.sh("rm -r /var/lib/kubetend-aside/contract*")
	h.Must("kubetend", "up")
	h.kubectl("get", "configmap", marker)
}
