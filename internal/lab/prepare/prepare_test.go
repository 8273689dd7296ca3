package prepare

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab"
)

func TestEnsure(t *testing.T) {
	b := Builder{Cache: lab.Cache(t.TempDir()), Progress: func(string) {}}
	broken := errors.New("broken")
	for i, step := range []struct {
		key  string
		fail error
		want string
	}{
		{key: "a", want: "0"},
		{key: "a", want: "0"},
		{key: "b", fail: broken, want: "0"},
		{key: "b", want: "3"},
	} {
		e := entry{dir: b.Cache.Path("thing"), key: step.key}
		err := b.ensure(e, func(dir string) error {
			return errors.Join(os.WriteFile(filepath.Join(dir, "step"), fmt.Append(nil, i), 0o644), step.fail)
		})
		if got, _ := os.ReadFile(e.file("step")); !errors.Is(err, step.fail) || string(got) != step.want {
			t.Errorf("step %d gave %v and left the work of step %s, want %s", i, err, got, step.want)
		}
	}
}

func TestFetchRelease(t *testing.T) {
	const folder = "/release/v1.34.3/bin/linux/" + runtime.GOARCH + "/"
	checksum := fmt.Sprintf("%x", sha256.Sum256([]byte("genuine")))
	files := map[string]string{"kubeadm": "genuine", "kubeadm.sha256": checksum, "kubelet": "altered", "kubelet.sha256": checksum}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[strings.TrimPrefix(r.URL.Path, folder)]; ok {
			fmt.Fprint(w, content)
			return
		}
		http.NotFound(w, r)
	}))
	defer site.Close()

	dir := t.TempDir()
	if err := fetchRelease(t.Context(), site.URL, "v1.34.3", []string{"kubeadm", "kubelet"}, dir); err == nil {
		t.Error("a program with another digest was accepted")
	}
	if got, err := os.ReadFile(filepath.Join(dir, "kubeadm")); string(got) != "genuine" {
		t.Errorf("kubeadm is %q: %v", got, err)
	}
	if _, err := os.Stat(filepath.Join(dir, "kubelet")); err == nil {
		t.Error("the altered kubelet was kept")
	}
}
