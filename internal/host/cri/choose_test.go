package cri

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/config"
)

// namedRuntime answers only with its name.
type namedRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	name string
}

func (r namedRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: r.name}, nil
}

func serveRuntime(t *testing.T, name, endpoint string) {
	t.Helper()
	socket := Runtime{Endpoint: endpoint}.socket()
	must(t, os.MkdirAll(filepath.Dir(socket), 0o700))
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server := grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, namedRuntime{name: name})
	done := make(chan error)
	go func() { done <- server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); must(t, <-done) })
}

func wantChoice(t *testing.T, cfg config.Runtime, want Runtime) {
	t.Helper()
	got, err := Choose(t.Context(), cfg)
	must(t, err)
	if got != want {
		t.Errorf("chose %+v, want %+v", got, want)
	}
}

func enableContainerd(t *testing.T) {
	t.Helper()
	must(t, os.MkdirAll("/run/systemd/system", 0o755))
	write(t, "/etc/systemd/system/multi-user.target.wants/containerd.service", "")
}

func TestChooseManaged(t *testing.T) {
	m := newMachine(t)
	want := Runtime{Kind: config.Containerd, Endpoint: containerdEndpoint, Managed: true, OwnsData: true}
	wantChoice(t, config.Runtime{}, want)

	// Its own containerd is not taken for the host's, nor is a dead one's socket.
	m.start()
	want.OwnsData = false
	wantChoice(t, config.Runtime{}, want)
	m.kill()
	must(t, os.RemoveAll(configDir))
	wantChoice(t, config.Runtime{}, want)

	if notInstalled("crio") {
		_, err := Choose(m.ctx, config.Runtime{Start: config.CRIO})
		wantProblem(t, err, CodeNotInstalled)
	}
}

func TestChooseHosts(t *testing.T) {
	m := newMachine(t)
	enableContainerd(t)
	short, cancel := context.WithTimeout(m.ctx, 100*time.Millisecond)
	defer cancel()
	_, err := Choose(short, config.Runtime{})
	wantProblem(t, err, CodeUnreachable)

	m.startAsHost("")
	wantChoice(t, config.Runtime{}, Runtime{Kind: config.Containerd, Endpoint: containerdEndpoint})

	serveRuntime(t, "cri-o", crioEndpoint)
	_, err = Choose(m.ctx, config.Runtime{})
	wantProblem(t, err, CodeAmbiguous)
	wantChoice(t, config.Runtime{Endpoint: crioEndpoint}, Runtime{Kind: config.CRIO, Endpoint: crioEndpoint})
}

func TestChooseBesideDocker(t *testing.T) {
	m := newMachine(t)
	enableContainerd(t)
	m.startAsHost(`disabled_plugins = ["io.containerd.grpc.v1.cri"]`)
	t.Cleanup(m.kill)
	_, err := Choose(m.ctx, config.Runtime{})
	wantProblem(t, err, CodeCRIDisabled)

	serveRuntime(t, "cri-o", crioEndpoint)
	wantChoice(t, config.Runtime{}, Runtime{Kind: config.CRIO, Endpoint: crioEndpoint})
}

func TestChooseConfigured(t *testing.T) {
	cfg := config.Runtime{Endpoint: "unix://" + filepath.Join(t.TempDir(), "s")}
	_, err := Choose(t.Context(), cfg)
	wantProblem(t, err, CodeUnreachable)

	serveRuntime(t, "docker", cfg.Endpoint)
	_, err = Choose(t.Context(), cfg)
	wantProblem(t, err, CodeUnsupported)
}
