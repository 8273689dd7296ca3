// Package download fetches published files over HTTP and checks their digests.
package download

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeFailed is the problem of a file that no source delivered.
const CodeFailed problem.Code = "download-failed"

const maxChecksumSize = 1 << 20

// File is a published file.
type File struct {
	URL string
	// ChecksumURL names the publisher's digest: alone in a file, in a list as
	// sha256sum prints it, or in GitHub's description of a release.
	ChecksumURL string
	// SHA256, if set, is used instead of the publisher's. It is in lower case.
	SHA256 string
}

// Client downloads files. Its zero value is ready for use.
type Client struct {
	// Transport defaults to [http.DefaultTransport].
	Transport http.RoundTripper
	// Mirror is tried first. It serves each file at MIRROR/host/path.
	Mirror string
	// Progress, if set, receives short lines for a person who waits.
	Progress func(line string)

	firstDelay time.Duration // tests shorten the back-off
}

// Fetch makes dest hold the file, with the given mode, and returns its SHA-256.
// What arrived before a failure stays beside dest for the next call.
func (c Client) Fetch(ctx context.Context, f File, dest string, mode fs.FileMode) (string, error) {
	name := path.Base(f.URL)
	want := f.SHA256
	if want == "" {
		err := c.fromFirstSource(ctx, f.ChecksumURL, "the checksum of "+name, func(u *url.URL) error {
			return c.retry(ctx, name, func() (_ int64, err error) {
				want, err = c.checksum(ctx, u, name)
				return 0, err
			})
		})
		if err != nil {
			return "", err
		}
	}
	if sum, _, err := Measure(dest); err == nil && sum == want {
		return want, nil
	}
	if err := durable.MkdirAll(filepath.Dir(dest), 0o755); err != nil {
		return "", err
	}
	t := transfer{client: c, name: name, path: dest + ".partial", want: want}
	err := c.fromFirstSource(ctx, f.URL, name, func(u *url.URL) error {
		return c.retry(ctx, name, func() (int64, error) { return t.attempt(ctx, u) })
	})
	if err != nil {
		return "", err
	}
	return want, t.finish(dest, mode)
}

// Measure returns the SHA-256 and the size of the file at path.
func Measure(path string) (string, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	return hex.EncodeToString(hash.Sum(nil)), size, err
}

// fromFirstSource calls get with the mirror's URL, then with the official one.
func (c Client) fromFirstSource(ctx context.Context, official, what string, get func(*url.URL) error) error {
	sources, err := c.sources(official)
	if err != nil {
		return err
	}
	var answers []string
	for _, u := range sources {
		err := get(u)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("download %s: %w", what, context.Cause(ctx))
		case errors.As(err, new(*fs.PathError)): // another source does not mend the disk
			return fmt.Errorf("download %s: %w", what, err)
		}
		public := *u
		public.User, public.RawQuery = nil, ""
		answers = append(answers, fmt.Sprintf("%s: %v", &public, err))
	}
	return &problem.Problem{
		Code: CodeFailed, Severity: problem.Error,
		Message:  "cannot download " + what,
		Evidence: strings.Join(answers, "\n"),
		Remedy:   "Check the version, the network and the settings proxy, artifacts.mirror and artifacts.digests. Without a network, use a bundle.",
	}
}

// sources quotes no URL in its errors: one that does not parse cannot be rid of
// its password.
func (c Client) sources(official string) ([]*url.URL, error) {
	site, err := url.Parse(official)
	if err != nil {
		return nil, errors.New("the address of a download is not a URL")
	}
	if c.Mirror == "" {
		return []*url.URL{site}, nil
	}
	mirror, err := url.Parse(c.Mirror)
	if err != nil || mirror.Host == "" || mirror.Scheme != "http" && mirror.Scheme != "https" {
		return nil, errors.New("the mirror is not an http or https URL")
	}
	return []*url.URL{mirror.JoinPath(site.Host, site.Path), site}, nil
}

func (c Client) checksum(ctx context.Context, u *url.URL, name string) (string, error) {
	resp, err := c.get(ctx, u, 0)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", statusError(resp.StatusCode)
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxChecksumSize+1))
	if err != nil {
		return "", transientError{err}
	}
	if len(text) > maxChecksumSize {
		return "", fmt.Errorf("the file is over the limit of %d MiB", maxChecksumSize>>20)
	}
	return findDigest(string(text), name)
}

// findDigest skips lines that are no checksums, such as the signature around
// runc's list.
func findDigest(text, name string) (string, error) {
	var release struct {
		Assets []struct{ Name, Digest string }
	}
	if json.Unmarshal([]byte(text), &release) == nil && release.Assets != nil {
		text = ""
		for _, asset := range release.Assets {
			if sum, ok := strings.CutPrefix(asset.Digest, "sha256:"); ok {
				text += sum + " " + asset.Name + "\n"
			}
		}
	}
	bare := len(strings.Fields(text)) == 1
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		named := len(fields) == 2 && path.Base(strings.TrimPrefix(fields[1], "*")) == name
		if !named && (!bare || len(fields) != 1) {
			continue
		}
		if sum, err := hex.DecodeString(fields[0]); err == nil && len(sum) == sha256.Size {
			return hex.EncodeToString(sum), nil
		}
	}
	return "", fmt.Errorf("the file holds no SHA-256 for %s", name)
}
