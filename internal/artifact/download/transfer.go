package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
)

const maxFileSize = 1 << 30

// transfer fills a partial file. That file is never synced on the way: whatever
// a power cut does to it shows in the digest.
type transfer struct {
	client Client
	name   string
	path   string
	want   string
}

// attempt completes the partial file from u and returns how much of it is there.
func (t transfer) attempt(ctx context.Context, u *url.URL) (int64, error) {
	var offset int64
	if info, err := os.Stat(t.path); err == nil {
		offset = info.Size()
	}
	resumed, err := t.receive(ctx, u, offset)
	if err != nil {
		if info, statErr := os.Stat(t.path); statErr == nil {
			offset = info.Size()
		}
		return offset, err
	}
	sum, size, err := Measure(t.path)
	if err != nil || sum == t.want {
		return size, err
	}
	if err := os.Remove(t.path); err != nil {
		return 0, err
	}
	if resumed {
		// The fault may lie in the part that was kept.
		return t.attempt(ctx, u)
	}
	return 0, fmt.Errorf("its SHA-256 is %s, but %s is expected", sum, t.want)
}

// receive reports whether it kept the first offset bytes.
func (t transfer) receive(ctx context.Context, u *url.URL, offset int64) (resumed bool, err error) {
	resp, err := t.client.get(ctx, u, offset)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	switch code := resp.StatusCode; {
	case code == http.StatusOK: // also from a server that ignores ranges
		offset, flags = 0, flags|os.O_TRUNC
	case offset == 0, code != http.StatusPartialContent && code != http.StatusRequestedRangeNotSatisfiable:
		return false, statusError(code)
	case !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)):
		// Nothing follows what is here: the digest tells whether it is whole or wrong.
		return true, nil
	}

	tooLarge := fmt.Errorf("the file is over the limit of %d GiB", maxFileSize>>30)
	meter := &Meter{Name: t.name, Done: offset, Report: t.client.Progress}
	if resp.ContentLength > maxFileSize-offset {
		return false, tooLarge
	}
	if resp.ContentLength > 0 {
		meter.Total = offset + resp.ContentLength
	}
	file, err := os.OpenFile(t.path, flags, 0o600)
	if err != nil {
		return false, err
	}
	_, err = io.Copy(io.MultiWriter(file, meter), io.LimitReader(resp.Body, maxFileSize-offset+1))
	switch err = errors.Join(err, file.Close()); {
	case meter.Done > maxFileSize:
		return false, errors.Join(tooLarge, os.Remove(t.path))
	case err != nil && !errors.As(err, new(*fs.PathError)):
		return false, transientError{err}
	}
	return offset > 0, err
}

// finish gives the verified file its place.
func (t transfer) finish(dest string, mode fs.FileMode) error {
	file, err := os.Open(t.path)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return durable.Rename(t.path, dest)
}
