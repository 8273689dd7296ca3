package cli

import (
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/state"
)

// onEmptyHost runs the test again with files, sockets and a network of its own,
// and reports whether this is that run.
func onEmptyHost(t *testing.T) bool {
	t.Helper()
	if os.Getenv("KUBETEND_TEST_ISOLATED") != "" {
		world.Must(0, unix.Mount("tmpfs", "/var/log", "tmpfs", 0, ""))
		world.Must(0, errors.Join(os.RemoveAll(layout.ConfigDir), os.RemoveAll("/etc/kubernetes"), os.RemoveAll("/etc/rancher")))
		t.Chdir(t.TempDir())
		return true
	}
	if os.Geteuid() != 0 {
		testenv.Skipf(t, "making namespaces needs root")
	}
	t.Parallel()
	again := exec.CommandContext(t.Context(), "sh", "../host/testdata/isolate.sh", os.Args[0], "-test.timeout=3m", "-test.run=^"+t.Name()+"$")
	if output, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func put(path, content string) { world.Must(0, durable.WriteFile(path, []byte(content), 0o600)) }

func putState(st state.State) { put(layout.StateFile, string(world.Must(json.Marshal(st)))) }

// foundNode gives the host the credentials of a control plane, and returns its state and tokens.
func foundNode() (state.State, token.Set) {
	tokens := world.Must(token.Generate([]string{"127.0.0.1:6443"}, time.Now().Add(time.Hour)))
	ca := pki.Pair{Cert: tokens.Founder.CAPEM(), Key: tokens.Founder.CAKeyPEM()}
	admin := world.Must(ca.IssueClient(pkix.Name{CommonName: "the-admin"}, 100*24*time.Hour))
	put("/etc/kubernetes/pki/ca.crt", string(ca.Cert))
	put("/etc/kubernetes/pki/ca.key", string(ca.Key))
	put("/etc/kubernetes/admin.conf", string(world.Must(pki.NewKubeconfig("https://127.0.0.1:6443", ca.Cert,
		clientcmdapi.AuthInfo{ClientCertificateData: admin.Cert, ClientKeyData: admin.Key}))))
	put(layout.BackupDir+"/edge-01-abcd1234-20260102T030405Z-manual.tar.zst", "data")

	st := state.State{Format: state.Format}
	st.Node = state.Node{Stage: state.Member, Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}}
	st.Node.Runtime = state.Runtime{Kind: config.Containerd, Endpoint: "unix:///run/no-runtime.sock", Managed: true}
	st.Node.Config = config.Default()
	st.Node.Config.Name, st.Node.Config.Role, st.Node.Config.Version = "edge-01", config.ControlPlane, "v1.34.3"
	putState(st)
	return st, tokens
}

// mockDaemon answers on the host's socket.
type mockDaemon struct {
	control.Backend
	status func(context.Context) control.Status
	log    event.Log
	stop   func() error
}

func (d *mockDaemon) Status(ctx context.Context, _ bool) control.Status { return d.status(ctx) }
func (d *mockDaemon) Events() *event.Log                                { return &d.log }

func startDaemon(t *testing.T, status func(context.Context) control.Status, notices ...string) *mockDaemon {
	d := &mockDaemon{status: status}
	for _, notice := range notices {
		d.log.Publish(event.Event{Type: event.Notice, Message: notice})
	}
	world.Must(0, os.MkdirAll(layout.RunDir, 0o755))
	server := control.NewServer(t.Context(), d)
	go server.Serve(world.Must(control.Listen(t.Context(), layout.Socket))) //nolint:errcheck // It ends with the test.
	d.stop = server.Close
	t.Cleanup(func() { server.Close() })
	return d
}

func always(s control.Status) func(context.Context) control.Status {
	return func(context.Context) control.Status { return s }
}
