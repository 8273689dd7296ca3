package invitation

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/token"
)

func TestOnlyTheKeyOpens(t *testing.T) {
	set, err := token.Generate([]string{"192.0.2.1:6443"}, time.Now().Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	key, made := Key{"cluster", "secret"}, set.ControlPlane
	sealed, err := key.Seal(made)
	if err != nil {
		t.Fatal(err)
	}
	if opened, err := key.Open(sealed); err != nil || opened.Bearer() != made.Bearer() || !bytes.Equal(opened.CA, made.CA) {
		t.Errorf("opened %v, %v", opened, err)
	}
	altered := slices.Clone(sealed)
	altered[len(altered)/2] ^= 1
	for name, c := range map[string]struct {
		key    Key
		sealed []byte
	}{
		"another secret": {Key{"cluster", "guess"}, sealed}, "another cluster": {Key{"other", "secret"}, sealed},
		"altered": {key, altered}, "cut short": {key, sealed[:len(header)+1]}, "empty": {key, nil},
	} {
		if _, err := c.key.Open(c.sealed); err == nil {
			t.Errorf("%s: it opens", name)
		}
	}
}

func TestFetch(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"/static/kubetend-invitation <nil>": func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) },
		"answers 404":                       http.NotFound,
		"answers 302":                       func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/other", http.StatusFound) },
		"over the limit":                    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", MaxSize+1)) },
	} {
		server := httptest.NewTLSServer(handler)
		sealed, err := Fetch(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String()))
		if got := fmt.Sprintf("%s %v", sealed, err); !strings.Contains(got, want) {
			t.Errorf("got %.100s, want %s", got, want)
		}
		server.Close()
	}
}
