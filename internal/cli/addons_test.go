package cli

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

func TestExamplesAreValid(t *testing.T) {
	files := world.Must(filepath.Glob("../../examples/*.yaml"))
	if len(files) == 0 {
		t.Fatal("there are no examples")
	}
	for _, file := range files {
		if name := filepath.Base(file); name == "cloud-init.yaml" || name == "ansible.yaml" {
			continue // They hold a config, and have tests of their own.
		}
		var output strings.Builder
		Run(t.Context(), []string{"validate", "-f", file}, nil, &output, &output)
		// The sources of the examples' own add-ons are on no host.
		for line := range strings.Lines(output.String()) {
			if strings.HasPrefix(line, "error") && (!strings.Contains(line, "/etc/kubetend/") || !strings.HasSuffix(line, "[addon-failed]\n")) {
				t.Error(file, line)
			}
		}
	}
}

func TestGraphOfAConfig(t *testing.T) {
	const config = "apiVersion: kubetend/v1\nkind: NodeConfig\naddons: [{name: end, manifests: [/a], dependsOn: [longhorn]}, {name: longhorn}, {name: multus}]"
	for format, want := range map[string]string{
		"text":    "multus longhorn after multus end after longhorn",
		"mermaid": `flowchart LR a0["multus"] a1["longhorn"] a2["end"] a0 --> a1 a1 --> a2`,
		"json":    `"edges": [ { "from": "multus", "to": "longhorn" }, { "from": "longhorn", "to": "end" } ]`,
		"dot":     "use text, json or mermaid",
	} {
		var output strings.Builder
		Run(t.Context(), []string{"addons", "graph", "-f", "-", "-o", format}, strings.NewReader(config), &output, &output)
		if !strings.Contains(strings.Join(strings.Fields(output.String()), " "), want) {
			t.Errorf("%s:\n%s", format, &output)
		}
	}
}

// echoingConsole stands in for KubeVirt's API, and returns a kubeconfig for it.
func echoingConsole(t *testing.T) string {
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apis/subresources.kubevirt.io/v1/namespaces/lab/virtualmachineinstances/vm/vnc" || r.Header.Get("Authorization") != "Bearer key" {
			http.Error(w, "no such VMI", http.StatusNotFound)
		} else if conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"plain.kubevirt.io"}}); err == nil {
			screen := websocket.NetConn(r.Context(), conn, websocket.MessageBinary)
			defer screen.Close()
			fmt.Fprintln(screen, "RFB 003.008")
			_, _ = io.Copy(screen, screen)
		}
	}))
	t.Cleanup(api.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	world.Must(0, os.WriteFile(file, []byte(`current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
users: [{name: a, user: {token: key}}]
clusters: [{name: a, cluster: {insecure-skip-tls-verify: true, server: "`+api.URL+`"}}]`), 0o600))
	return file
}

func TestVNCEndsWithItsCaller(t *testing.T) {
	caller := exec.CommandContext(t.Context(), "cat")
	keepAlive := world.Must(caller.StdinPipe())
	world.Must(0, caller.Start())
	args := []string{"addons", "vnc", "-n", "lab", "--kubeconfig", echoingConsole(t), "--caller", fmt.Sprint(caller.Process.Pid)}
	var stderr strings.Builder
	if Run(t.Context(), append(args, "other"), nil, io.Discard, &stderr) != exitFailed || !strings.Contains(stderr.String(), "no such VMI") {
		t.Errorf("a missing VMI gives %s", &stderr)
	}

	printed, stdout := io.Pipe()
	status := make(chan int)
	go func() {
		code := Run(t.Context(), append(args, "vm"), nil, stdout, io.Discard)
		stdout.Close()
		status <- code
	}()
	address := strings.TrimSpace(world.Must(bufio.NewReader(printed).ReadString('\n')))
	viewer := world.Must(net.Dial("tcp", address))
	defer viewer.Close()
	frame := strings.Repeat("x", 100_000)
	fmt.Fprintln(viewer, frame)
	screen := bufio.NewReader(viewer)
	if got := world.Must(screen.ReadString('\n')) + world.Must(screen.ReadString('\n')); got != "RFB 003.008\n"+frame+"\n" {
		t.Errorf("the viewer gets %.40q", got)
	}

	if os.Geteuid() == 0 {
		stranger := exec.CommandContext(t.Context(), "bash", "-c", "head -c 3 </dev/tcp/"+strings.Replace(address, ":", "/", 1))
		stranger.Dir, stranger.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if got := world.Must(stranger.Output()); len(got) > 0 {
			t.Errorf("another user gets %q", got)
		}
	}

	keepAlive.Close()
	world.Must(0, caller.Wait())
	if code := <-status; code != exitOK {
		t.Errorf("exit status %d", code)
	}
	if _, err := screen.ReadByte(); err == nil {
		t.Error("the viewer is still connected")
	}
}
