package duty

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatal("waited in vain for", what)
	}
}

func TestPlugins(t *testing.T) {
	root := t.TempDir()
	staged := root + "/var/lib/cni/bin/dhcp"
	must(t, durable.WriteFile(root+pluginSource+"/dhcp", []byte("new"), 0o755))
	must(t, durable.WriteFile(root+"/usr/bin/eve-bridge", []byte("bridge"), 0o755))
	must(t, durable.WriteFile(staged, []byte("old"), 0o755))
	check := pluginCheck(root)
	for _, damage := range []func(){func() {}, func() { must(t, os.Remove(staged)) }, func() { must(t, os.Chmod(staged, 0o644)) }} {
		damage()
		if found := check.Find(t.Context()); len(found) != 1 || !strings.Contains(found[0].Evidence, staged) {
			t.Fatalf("found %+v", found)
		}
		_, err := check.Repair(t.Context())
		must(t, err)
		if found := check.Find(t.Context()); found != nil || !durable.Holds(staged, []byte("new"), 0o755) || !durable.Holds(root+"/opt/cni/bin/eve-bridge", []byte("bridge"), 0o755) {
			t.Fatalf("after the repair: %+v", found)
		}
	}
}

// consoleNode is a node whose API is a test's server.
type consoleNode struct{ server string }

func (consoleNode) State() state.State     { return state.State{} }
func (consoleNode) Addons() addon.Statuses { return nil }

func (n consoleNode) Kubeconfig(context.Context, string, bool) ([]byte, error) {
	return []byte(`current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {insecure-skip-tls-verify: true, server: "` + n.server + `"}}]`), nil
}

func TestConsoles(t *testing.T) {
	// The screen shows the path that was asked for.
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"plain.kubevirt.io"}}); err == nil {
			screen := websocket.NetConn(r.Context(), conn, websocket.MessageBinary)
			defer screen.Close()
			fmt.Fprint(screen, r.URL.Path)
		}
	}))
	defer api.Close()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := free.Addr().(*net.TCPAddr)
	must(t, free.Close())
	screen := func() string {
		conn, err := net.Dial("tcp", address.String())
		if err != nil {
			return "closed"
		}
		defer conn.Close()
		shown, _ := io.ReadAll(conn)
		return string(shown)
	}

	file := filepath.Join(t.TempDir(), "vmiVNC.run")
	request := func(name string, caller int) {
		must(t, durable.WriteFile(file, fmt.Appendf(nil, `{"VMIName":%q,"VNCPort":%d,"CallerPID":%d}`, name, address.Port, caller), 0o600))
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	reports := make(chan error, 1000)
	d := &Duties{node: consoleNode{api.URL}, warn: func(error) {}}
	wg.Go(func() { d.OfferConsoles(t.Context(), file, func(err error) { reports <- err }) })

	request("../other", 0)
	eventually(t, "a refusal", func() bool { return strings.Contains(fmt.Sprint(<-reports), "needs a VMIName") })
	request("first", 0)
	eventually(t, "the console", func() bool { return strings.HasSuffix(screen(), "/eve-kube-app/virtualmachineinstances/first/vnc") })
	must(t, os.Remove(file))
	eventually(t, "its end", func() bool { return screen() == "closed" })

	caller := exec.CommandContext(t.Context(), "cat")
	keepAlive, err := caller.StdinPipe()
	must(t, err)
	must(t, caller.Start())
	request("second", caller.Process.Pid)
	eventually(t, "the next console", func() bool { return strings.HasSuffix(screen(), "/second/vnc") })
	must(t, keepAlive.Close())
	must(t, caller.Wait())
	eventually(t, "the request to go with its caller", func() bool { return !durable.Host().Exists(file) && screen() == "closed" })
}
