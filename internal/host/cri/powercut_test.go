package cri

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/host"
)

// watched returns a client that calls changed after each call that is not a mere question.
func (m *machine) watched(changed func(method string)) *Client {
	questions := []string{"Status", "ImageStatus", "ImageFsInfo", "Plugins", "List", "Get", "Info", "Stat"}
	conn, err := grpc.NewClient(m.target.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := invoke(ctx, method, req, reply, conn, opts...)
			if !slices.Contains(questions, path.Base(method)) {
				changed(method)
			}
			return err
		}))
	must(m.tb, err)
	m.tb.Cleanup(func() { must(m.tb, conn.Close()) })
	return &Client{target: m.target, conn: conn, runtime: runtimeapi.NewRuntimeServiceClient(conn), images: runtimeapi.NewImageServiceClient(conn)}
}

// ensureUntil runs EnsureImages and cuts the power when arm's argument is
// called, or else at the end. It reports whether the cut came early.
func (m *machine) ensureUntil(want Images, arm func(cut func()) *Client) bool {
	m.tb.Helper()
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	daemon := m.daemon.Process
	err := arm(func() {
		if err := errors.Join(m.cutPower(), daemon.Kill()); err != nil {
			m.tb.Error(err)
		}
		cancel()
	}).EnsureImages(ctx, want)
	if ctx.Err() != nil {
		return true
	}
	must(m.tb, errors.Join(err, m.cutPower()))
	return false
}

func (m *machine) wantNoLeases() {
	m.tb.Helper()
	left, err := m.native.LeasesService().List(m.ctx)
	must(m.tb, err)
	if len(left) > 0 {
		m.tb.Errorf("leases left: %v", left)
	}
}

// The other tests here prove something only if a cut does this damage.
func TestPowerCutEmptiesUnsyncedImage(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	m.startAsHost("")
	must(t, await(m.ctx, time.Minute, m.Healthy))
	name := serve(t, registryOf(t, map[string]v1.Image{"app:1": newImage(t, app())})) + "/app:1"
	m.pullAsUser(name)
	must(t, m.cutPower())
	m.target.Managed = true
	m.reboot()
	if _, recorded := m.pins()[name]; !recorded || m.holds(name, app()) == nil {
		t.Fatal("want an image that is on record but damaged")
	}
}

func TestPowerCutAfterEachChange(t *testing.T) {
	image := newImage(t, base(), app())
	for _, source := range []string{"import", "pull"} {
		for n, early := int32(1), true; early && !t.Failed(); n++ {
			early = false
			t.Run(fmt.Sprint(source, n), func(t *testing.T) {
				m := newMachine(t)
				m.addDisk()
				name := serve(t, registryOf(t, map[string]v1.Image{"app:1": image})) + "/app:1"
				want := Images{Required: []string{name}}
				if source == "import" {
					want = archiveOf(t, map[string]v1.Image{name: image})
				}
				m.settings.SandboxImage = name
				m.start()

				var changes atomic.Int32
				early = m.ensureUntil(want, func(cut func()) *Client {
					return m.watched(func(method string) {
						if changes.Add(1) == n {
							t.Log("cut after", method)
							cut()
						}
					})
				})
				m.reboot()
				if early {
					must(t, m.EnsureImages(m.ctx, want))
				}
				m.wantNoLeases()
				must(t, m.holds(name, base(), app()))
				if !m.pins()[name] {
					t.Error("not pinned")
				}
			})
		}
	}
}

// kubelet may pull an image with the same layer before the import is repaired.
func TestPowerCutLeavesNoDamagedLayerToShare(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	m.start()
	name := serve(t, registryOf(t, map[string]v1.Image{"mine:1": newImage(t, base())})) + "/mine:1"
	if !m.ensureUntil(archiveOf(t, map[string]v1.Image{pauseImage: newImage(t, base())}), func(cut func()) *Client {
		return m.watched(func(method string) {
			if strings.HasSuffix(method, "Snapshots/Commit") {
				cut()
			}
		})
	}) {
		t.Fatal("the import was not cut")
	}
	m.reboot()
	m.pullAsUser(name)
	must(t, m.holds(name, base()))
}

func TestPowerCutBetweenLayersOfPull(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	middle, mine := file{"middle", "unpacked just before the cut"}, file{"mine", "the user's"}
	image := newImage(t, base(), middle, app())
	manifest, err := image.Manifest()
	must(t, err)
	registry := registryOf(t, map[string]v1.Image{"app:1": image, "mine:1": newImage(t, base(), mine)})

	var pending atomic.Pointer[func()]
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, manifest.Layers[2].Digest.String()) {
			if cut := pending.Swap(nil); cut != nil {
				// The user's image has two snapshots. The fourth is made once the third is committed.
				if err := await(m.ctx, time.Minute, func(context.Context) error {
					_, err := os.Stat(snapshotsDir + "/4")
					return err
				}); err != nil {
					t.Error(err)
				}
				(*cut)()
			}
		}
		registry.ServeHTTP(w, r)
	}))
	m.settings.SandboxImage = server + "/app:1"
	m.start()
	m.pullAsUser(server + "/mine:1")
	m.exec("sync", "-f", containerdRoot)

	want := Images{Required: []string{server + "/app:1"}}
	if !m.ensureUntil(want, func(cut func()) *Client { pending.Store(&cut); return m.Client }) {
		t.Fatal("the pull was not cut")
	}
	m.reboot()
	must(t, m.EnsureImages(m.ctx, want))
	m.wantNoLeases()
	must(t, m.holds(server+"/app:1", base(), middle, app()))
	must(t, m.holds(server+"/mine:1", base(), mine))
}

const snapshotsDir = containerdRoot + "/io.containerd.snapshotter.v1.overlayfs/snapshots"

// A cut can also part containerd's records from its folders, in either direction.
func TestImportOverStrayAndLostFiles(t *testing.T) {
	m := newMachine(t)
	m.start()
	want := standardArchive(t)
	write(t, snapshotsDir+"/1/fs/stray", "")
	must(t, m.EnsureImages(m.ctx, want))
	must(t, m.holds(appImage, base(), app()))

	blobs, err := filepath.Glob(containerdRoot + "/io.containerd.content.v1.content/blobs/sha256/*")
	must(t, err)
	for _, blob := range blobs {
		must(t, os.Remove(blob))
	}
	m.kill()
	m.start()
	must(t, m.EnsureImages(m.ctx, want))
	must(t, m.holds(appImage, base(), app()))
}

func TestScrub(t *testing.T) {
	m := newMachine(t)
	const ingest = containerdRoot + "/io.containerd.content.v1.content/ingest"
	write(t, containerdRoot+"/io.containerd.grpc.v1.introspection/uuid", "")
	write(t, ingest+"/nameless/ref", "")
	write(t, ingest+"/resumable/ref", "k8s.io/1/layer")
	must(t, m.target.Scrub())
	if host.Exists(ingest+"/nameless") || !host.Exists(ingest+"/resumable") {
		t.Error("want only the nameless download removed")
	}

	var ids []string
	for range 2 {
		m.kill()
		m.start()
		server, err := m.native.Server(m.ctx)
		must(t, err)
		ids = append(ids, server.UUID)
	}
	if ids[0] != ids[1] {
		t.Errorf("a good identity was not kept: %q", ids)
	}
}
