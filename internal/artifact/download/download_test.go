package download

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

var (
	content = []byte(strings.Repeat("0123456789", 100))
	digest  = fmt.Sprintf("%x", sha256.Sum256(content))
)

func serve(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func ignoreRange(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// cut sends the next 100 bytes and drops the connection.
func cut(w http.ResponseWriter, r *http.Request) {
	answer := httptest.NewRecorder()
	serve(answer, r)
	w.Header().Set("Content-Range", answer.Header().Get("Content-Range"))
	w.Header().Set("Content-Length", answer.Header().Get("Content-Length"))
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes()[:100])
}

// site plays its handlers in turn, the last for good, and notes the ranges asked for.
type site struct {
	*httptest.Server

	mu     sync.Mutex
	ranges []string
}

func newSite(t *testing.T, handlers ...http.HandlerFunc) *site {
	s := &site{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".sha256") {
			fmt.Fprintln(w, digest)
			return
		}
		s.mu.Lock()
		handler := handlers[min(len(s.ranges), len(handlers)-1)]
		s.ranges = append(s.ranges, strings.TrimPrefix(r.Header.Get("Range"), "bytes="))
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) file() File {
	return File{URL: s.URL + "/v1/tool", ChecksumURL: s.URL + "/v1/tool.sha256"}
}

func (s *site) wantRanges(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.ranges, want) {
		t.Errorf("requests = %q, want %q", s.ranges, want)
	}
}

func quick() Client { return Client{Transport: &http.Transport{}, firstDelay: time.Microsecond} }

func wantFetched(t *testing.T, c Client, f File, dest string) {
	t.Helper()
	sum, err := c.Fetch(t.Context(), f, dest, 0o755)
	if err != nil || sum != digest {
		t.Fatalf("Fetch = %s, %v", sum, err)
	}
	if !bytes.Equal(world.Must(os.ReadFile(dest)), content) || world.Must(os.Stat(dest)).Mode() != 0o755 {
		t.Error("wrong content or mode")
	}
	if entries := world.Must(os.ReadDir(filepath.Dir(dest))); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestFetchRecovers(t *testing.T) {
	type handlers = []http.HandlerFunc
	for name, c := range map[string]struct {
		partial  []byte
		handlers handlers
		ranges   []string
	}{
		"nothing wrong":         {nil, handlers{serve}, []string{""}},
		"busy server":           {nil, handlers{status(503), status(429), serve}, []string{"", "", ""}},
		"dropped connection":    {nil, handlers{cut, serve}, []string{"", "100-"}},
		"link keeps dropping":   {nil, handlers{cut}, []string{"", "100-", "200-", "300-", "400-", "500-", "600-", "700-", "800-", "900-"}},
		"restart":               {content[:250], handlers{serve}, []string{"250-"}},
		"server ignores ranges": {content[:250], handlers{ignoreRange}, []string{"250-"}},
		"whole partial file":    {content, handlers{serve}, []string{"1000-"}},
		"corrupt partial file":  {make([]byte, 250), handlers{serve}, []string{"250-", ""}},
		"overlong partial file": {make([]byte, 2000), handlers{serve}, []string{"2000-", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			s, dest := newSite(t, c.handlers...), filepath.Join(t.TempDir(), "tool")
			if c.partial != nil {
				world.Must(0, os.WriteFile(dest+".partial", c.partial, 0o600))
			}
			wantFetched(t, quick(), s.file(), dest)
			wantFetched(t, quick(), s.file(), dest) // asks for nothing more
			s.wantRanges(t, c.ranges...)
		})
	}
}

func TestFetchFails(t *testing.T) {
	huge := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(maxFileSize+1))
	}
	for want, c := range map[string]struct {
		handler  http.HandlerFunc
		requests int
	}{
		"404 Not Found":                {status(404), 1},
		"502 Bad Gateway (5 attempts)": {status(502), maxAttempts},
		digest + " is expected":        {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }, 1},
		"limit of 1 GiB":               {huge, 1},
		"limit of 10":                  {func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/again", http.StatusFound) }, 11},
	} {
		s, dir := newSite(t, c.handler), t.TempDir()
		_, err := quick().Fetch(t.Context(), s.file(), filepath.Join(dir, "tool"), 0o755)
		world.WantError(t, err, string(CodeFailed), s.file().URL, want)
		s.wantRanges(t, make([]string, c.requests)...)
		if entries := world.Must(os.ReadDir(dir)); len(entries) != 0 {
			t.Errorf("%s: left behind %v", want, entries)
		}
	}
}

func TestCancelledFetchResumes(t *testing.T) {
	s, dest := newSite(t, cut, serve), filepath.Join(t.TempDir(), "tool")
	ctx, cancel := context.WithCancel(t.Context())
	c := quick()
	c.Progress = func(string) { cancel() }
	if _, err := c.Fetch(ctx, s.file(), dest, 0o755); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	wantFetched(t, quick(), s.file(), dest)
	s.wantRanges(t, "", "100-")
}

func TestMirrorComesFirst(t *testing.T) {
	official := newSite(t, serve)
	mirror := newSite(t, func(w http.ResponseWriter, r *http.Request) {
		if want := "/files/" + official.Listener.Addr().String() + "/v1/tool"; r.URL.Path != want {
			t.Errorf("the mirror was asked for %s, want %s", r.URL.Path, want)
		}
		serve(w, r)
	}, status(http.StatusOK))
	c := quick()
	c.Mirror = mirror.URL + "/files/"
	wantFetched(t, c, official.file(), filepath.Join(t.TempDir(), "tool"))
	official.wantRanges(t)

	// Now the mirror's file is empty.
	wantFetched(t, c, official.file(), filepath.Join(t.TempDir(), "tool"))
	official.wantRanges(t, "")
}

func TestOwnDigestReplacesThePublishers(t *testing.T) {
	s := newSite(t, serve)
	wantFetched(t, quick(), File{URL: s.file().URL, SHA256: digest}, filepath.Join(t.TempDir(), "tool"))

	f := s.file()
	f.SHA256 = strings.Repeat("0", 64)
	_, err := quick().Fetch(t.Context(), f, filepath.Join(t.TempDir(), "tool"), 0o755)
	world.WantError(t, err, f.SHA256+" is expected")
}

func TestErrorsHoldNoPassword(t *testing.T) {
	s := newSite(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for _, mirror := range []string{"http://me:hunter2@", "http://hunter2@", "http://me:hunter2%zz@"} {
		var said strings.Builder
		c := quick()
		c.Mirror, c.Progress = mirror+s.Listener.Addr().String(), func(line string) { said.WriteString(line) }
		_, err := c.Fetch(t.Context(), s.file(), filepath.Join(t.TempDir(), "tool"), 0o755)
		if text := world.WantError(t, err) + said.String(); strings.Contains(text, "hunter2") {
			t.Errorf("the password shows: %s", text)
		}
	}
}

func TestHTTPSIsNotGivenUp(t *testing.T) {
	plain := newSite(t, serve)
	secure := httptest.NewUnstartedServer(http.RedirectHandler(plain.file().URL, http.StatusFound))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	f, c := File{URL: secure.URL + "/tool", SHA256: digest}, quick()

	_, err := c.Fetch(t.Context(), f, filepath.Join(t.TempDir(), "tool"), 0o755)
	if text := world.WantError(t, err, "certificate"); strings.Contains(text, "attempts") {
		t.Errorf("a bad certificate was retried: %s", text)
	}
	c.Transport = secure.Client().Transport
	_, err = c.Fetch(t.Context(), f, filepath.Join(t.TempDir(), "tool"), 0o755)
	world.WantError(t, err, "from HTTPS to plain HTTP")
	plain.wantRanges(t)
}

// trickle sends a byte after each pause, in the time of a synctest bubble.
type trickle struct {
	pause time.Duration
	sent  int
	ctx   context.Context
}

func (s trickle) RoundTrip(r *http.Request) (*http.Response, error) {
	s.ctx = r.Context()
	return &http.Response{StatusCode: http.StatusOK, ContentLength: int64(len(content)), Body: io.NopCloser(&s)}, nil
}

func (s *trickle) Read(p []byte) (int, error) {
	if s.sent == len(content) {
		return 0, io.EOF
	}
	select {
	case <-s.ctx.Done():
		return 0, s.ctx.Err()
	case <-time.After(s.pause):
		s.sent++
		return copy(p, content[s.sent-1:s.sent]), nil
	}
}

func TestOnlyLackOfProgressTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := File{URL: "https://site.test/tool", SHA256: digest}
		wantFetched(t, Client{Transport: trickle{pause: stallLimit - time.Second}}, f, filepath.Join(t.TempDir(), "tool"))

		start := time.Now()
		_, err := Client{Transport: trickle{pause: time.Hour}}.Fetch(t.Context(), f, filepath.Join(t.TempDir(), "tool"), 0o755)
		world.WantError(t, err, "nothing arrived for 30s (5 attempts)")
		if got, want := time.Since(start), maxAttempts*stallLimit+(1+2+4+8)*defaultFirstDelay; got != want {
			t.Errorf("gave up after %s, want %s", got, want)
		}
	})
}

func TestMeterReportsOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		m := Meter{Name: "kubelet", Done: 11 * megabyte, Total: 56_500_000, Report: func(line string) { lines = append(lines, line) }}
		for range 5 {
			world.Must(m.Write(make([]byte, megabyte)))
			time.Sleep(reportEvery / 4)
		}
		if want := []string{"kubelet 12 of 57 MB", "kubelet 16 of 57 MB"}; !slices.Equal(lines, want) {
			t.Errorf("lines = %q", lines)
		}
	})
}

func TestFindDigest(t *testing.T) {
	other := strings.Repeat("a", 64)
	for text, found := range map[string]bool{
		digest:                                   true,
		strings.ToUpper(digest) + "\r\n":         true,
		digest + " *out/tool\n":                  true,
		other + "  b\n" + digest + "  tool\n":    true,
		"Hash: SHA256\n\n" + digest + "  tool\n": true,
		digest + "  tool.asc\n":                  false,
		"signed\n" + other + "\n":                false,
		`{"assets":[{"name":"b","digest":"sha256:` + other + `"},{"name":"tool","digest":"sha256:` + digest + `"}]}`: true,
		`{"assets":[{"name":"tool","digest":null}]}`:                                                                 false,

		digest[2:]: false,
		"":         false,
	} {
		if got, err := findDigest(text, "tool"); (err == nil) != found || found && got != digest {
			t.Errorf("findDigest(%q) = %q, %v", text, got, err)
		}
	}
}
