// Package logfile reads and bounds log files that other processes append to.
package logfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

const (
	// maxRead is how far back from the end of a file a read reaches.
	maxRead        = 1 << 20
	followInterval = 200 * time.Millisecond
)

// Tail returns the last lines of a file, as far as they lie in its last MiB.
func Tail(path string, lines int) (string, error) {
	text, err := Since(path, 0)
	return lastLines(text, lines), err
}

// Since returns what was appended to a file after it had the given size, or the
// last MiB of that. A file that has shrunk is read from its start.
func Since(path string, size int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readEnd(f, size)
}

// readEnd is Since for an open file, which it leaves at the end of what it read.
func readEnd(f *os.File, from int64) (string, error) {
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if from > info.Size() {
		from = 0
	}
	start := max(from, info.Size()-maxRead)
	if _, err := f.Seek(start, io.SeekStart); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(f, info.Size()-start))
	if err != nil {
		return "", err
	}
	text := string(data)
	if _, whole, _ := strings.Cut(text, "\n"); start > from && whole != "" {
		return whole, nil
	}
	return text, nil
}

func lastLines(text string, n int) string {
	if n <= 0 {
		return ""
	}
	end := len(strings.TrimSuffix(text, "\n"))
	for ; n > 0 && end >= 0; n-- {
		end = strings.LastIndexByte(text[:end], '\n')
	}
	return text[end+1:]
}

// Follow writes the last lines of a file to w, and then whatever is appended,
// also after the file was truncated or replaced. It returns nil when ctx ends.
func Follow(ctx context.Context, path string, lines int, w io.Writer) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	text, err := readEnd(f, 0)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, lastLines(text, lines)); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
		// Look for a successor first, so that the old file is read to its very end.
		next, err := successor(f, path)
		if err != nil {
			return err
		}
		err = copyNew(w, f)
		if next != nil {
			err, f = errors.Join(err, f.Close()), next
		}
		if err != nil {
			return err
		}
	}
}

// successor opens the file that has taken f's place at path, if there is one.
func successor(f *os.File, path string) (*os.File, error) {
	opened, err := f.Stat()
	if err != nil {
		return nil, err
	}
	named, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && os.SameFile(opened, named) {
		return nil, nil //nolint:nilnil // Having no successor is the usual case.
	}
	return os.Open(path)
}

func copyNew(w io.Writer, f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	offset, err := f.Seek(0, io.SeekCurrent)
	if err == nil && offset > info.Size() {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(w, f)
	return err
}

// Rotate empties a file that has outgrown limit, after copying its end to
// path.1, and reports whether it did. Writers keep their descriptor, which must
// be in append mode; a line written between the two steps is lost. The file is
// emptied even if the copy fails, since that is what frees a full disk.
func Rotate(path string, limit int64) (bool, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() <= limit {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	copyErr := copyFrom(path, info.Size()-limit, path+".1")
	truncateErr := os.Truncate(path, 0)
	if err := errors.Join(copyErr, truncateErr); err != nil {
		return truncateErr == nil, fmt.Errorf("rotate %s: %w", path, err)
	}
	return true, nil
}

func copyFrom(path string, offset int64, to string) error {
	src, err := os.Open(path)
	if err != nil {
		return err
	}
	defer src.Close()
	if _, err := src.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}
