// Package support gathers what it takes to diagnose a node from afar into one
// archive. Secrets stay out in two ways: only listed parts and fields go in, and
// all that does is scrubbed.
package support

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/kubetend/kubetend/internal/base/release"
)

// The limits of size, before compression.
const (
	maxPart  = 8 << 20
	maxTotal = 64 << 20
)

// Index says what a bundle holds, and what it lacks.
type Index struct {
	Created time.Time `json:"created"`
	// Version is that of the kubetend that made it.
	Version string    `json:"version"`
	Parts   []string  `json:"parts"`
	Missing []Missing `json:"missing"`
}

// Missing is a part that could not be collected, or not all of it.
type Missing struct {
	Part   string `json:"part"`
	Reason string `json:"reason"`
}

// part is one file of a bundle. It may yield both content and an error.
type part struct {
	name    string
	collect func(context.Context, *survey) ([]byte, error)
}

// document is a part that holds a value as JSON.
func document[T any](name string, get func(context.Context) (T, error)) part {
	return part{name, func(ctx context.Context, s *survey) ([]byte, error) {
		value, err := get(ctx)
		if err != nil && !errors.As(err, new(partialError)) {
			return nil, err
		}
		data, errEncode := json.MarshalIndent(value, "", "  ")
		if errEncode != nil {
			return nil, errEncode
		}
		return append(s.scrubber.JSON(data), '\n'), err
	}}
}

// partialError comes with a value that is worth having all the same.
type partialError struct{ error }

// text is a part that holds free text.
func text(name string, get func() (string, error)) part {
	return part{name, func(ctx context.Context, s *survey) ([]byte, error) {
		content, err := get()
		if err != nil {
			return nil, err
		}
		// All logs at once would take a small node's cores from Kubernetes, and from the probes of other parts.
		s.scrubbing.Lock()
		defer s.scrubbing.Unlock()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return []byte(s.scrubber.Text(content)), nil
	}}
}

// failed is a part that is known to be missing.
func failed(name string, err error) part {
	return part{name, func(context.Context, *survey) ([]byte, error) { return nil, err }}
}

// Write writes a bundle of this host to w, as a gzipped tar file whose entries
// lie in folder. What has not come within the timeout is left out.
func Write(ctx context.Context, w io.Writer, folder string, timeout time.Duration, from Sources) (Index, error) {
	bounded, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done after %s", timeout))
	defer cancel()
	s, err := begin(bounded, func() (*survey, error) { return surveyHost(from), nil })()
	if err != nil {
		return Index{}, fmt.Errorf("read which secrets to keep out: %w", err)
	}
	pending := make([]func() ([]byte, error), len(s.parts))
	for i, p := range s.parts {
		pending[i] = begin(bounded, func() ([]byte, error) { return p.collect(bounded, s) })
	}

	index := Index{Created: time.Now().UTC().Truncate(time.Second), Version: release.Version(), Parts: []string{}, Missing: []Missing{}}
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	add := func(name string, data []byte) error {
		err := archive.WriteHeader(&tar.Header{Name: folder + "/" + name, Size: int64(len(data)), Mode: 0o600, ModTime: index.Created})
		if err == nil {
			_, err = archive.Write(data)
		}
		return err
	}
	room := maxTotal
	for i, p := range s.parts {
		data, err := pending[i]()
		if limit := min(room, maxPart); len(data) > limit {
			data, err = nil, fmt.Errorf("it has %d bytes, and there is room for %d", len(data), limit)
		}
		if err != nil {
			index.Missing = append(index.Missing, Missing{p.name, s.scrubber.Text(err.Error())})
		}
		if err != nil && data == nil {
			continue
		}
		index.Parts, room = append(index.Parts, p.name), room-len(data)
		if err := add(p.name, data); err != nil {
			return index, err
		}
	}
	if ctx.Err() != nil {
		return index, context.Cause(ctx)
	}
	data, err := json.MarshalIndent(index, "", "  ")
	if err != nil {
		return index, err
	}
	return index, errors.Join(add("index.json", append(data, '\n')), archive.Close(), compressed.Close())
}

// begin starts work, and returns a function that waits for it until ctx is done.
// The work is then left behind, as no context ends a read from a dead disk.
func begin[T any](ctx context.Context, work func() (T, error)) (wait func() (T, error)) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Bundles are made of broken nodes, and one part must not cost all the others.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("kubetend has a bug: %v\n%s", cause, debug.Stack())
			}
		}()
		if value, err = work(); ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			err = context.Cause(ctx)
		}
	}()
	return func() (none T, _ error) {
		select {
		case <-done:
		case <-ctx.Done():
		}
		select {
		case <-done:
			return value, err
		default:
			return none, context.Cause(ctx)
		}
	}
}
