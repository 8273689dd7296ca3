package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/config"
)

// maxPaths bounds the files and folders of one add-on, and so any loop of links.
const maxPaths = 5000

// A power cut or a full disk leaves empty files, and their objects would be pruned.
var errEmpty = errors.New("it is empty; remove it if its objects are to go")

// Stamps has a text for each path that changes whenever what is there does.
type Stamps map[string]string

func stampOf(path string) (string, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim), nil
}

// Now returns the same paths' stamps as they are now.
func (s Stamps) Now() Stamps {
	now := Stamps{}
	for path := range s {
		now[path], _ = stampOf(path) // One that is missing has the empty stamp.
	}
	return now
}

// touch notes a path before it is read, so that no later change is missed.
func (l *load) touch(path string) error {
	stamp, err := stampOf(path)
	if _, known := l.Stamps[path]; !known {
		l.Stamps[path] = stamp
	}
	if len(l.Stamps) > maxPaths {
		return fmt.Errorf("it has more files than the limit of %d", maxPaths)
	}
	return err
}

// locate returns the path of a source on this host, after any download.
func (l *load) locate(ctx context.Context, source, checksumURL string) (string, error) {
	url, sha256, isURL := config.CutDigest(source)
	if !isURL {
		return source, nil
	}
	dest := filepath.Join(l.CacheDir, manifest.Digest(url)+"-"+path.Base(url))
	l.Downloads = append(l.Downloads, dest)
	lock, _ := l.downloading.LoadOrStore(dest, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	// It was checked against its publisher's digest when it came, and a boot must not need the network.
	if _, err := os.Stat(dest); err == nil && sha256 == "" {
		return dest, nil
	}
	transport := l.Config.Transport()
	defer transport.CloseIdleConnections()
	client := download.Client{Transport: transport, Mirror: l.Config.Artifacts.Mirror}
	_, err := client.Fetch(ctx, download.File{URL: url, SHA256: sha256, ChecksumURL: checksumURL}, dest, 0o600)
	return dest, err
}

// walk calls each for a file, or for those below a folder in the order of their
// names. It follows links, and passes over hidden files and editors' leftovers.
func (l *load) walk(path string, wanted func(name string) bool, each func(path string, data []byte) error) error {
	if err := l.touch(path); err != nil {
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		data, err := readFile(path)
		if err != nil {
			return err
		}
		if l.files++; holdsNothing(data) {
			l.note(path, false)
		}
		return each(path, data)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	before := l.files
	for _, entry := range entries {
		below := filepath.Join(path, entry.Name())
		info, err := os.Stat(below)
		switch {
		case strings.HasPrefix(entry.Name(), "."), entry.Name() == "lost+found":
			continue
		// It may lead to a folder on a disk that is not mounted.
		case err != nil && entry.Type()&fs.ModeSymlink != 0:
			return fmt.Errorf("%s is a link that cannot be followed: %w", below, cmp.Or(l.touch(below), err))
		case !wanted(entry.Name()) && (err != nil || !info.IsDir()):
			continue
		}
		if err := l.walk(below, wanted, each); err != nil {
			return err
		}
	}
	l.note(path, l.files > before)
	return nil
}

// isBlank allows for the zeros of a power cut and of UTF-16, and for a byte-order mark.
func isBlank(data []byte) bool { return len(bytes.Trim(data, " \t\r\n\x00\ufeff\ufffd")) == 0 }

// content matches a line that is more than a comment, a separator or an empty document.
var content = regexp.MustCompile(`(?m)^[ \t]*(?:[[:alnum:]"']|[-{\[][^#\n]*[[:alnum:]])`)

// holdsNothing reports whether a YAML file has only comments and separators.
func holdsNothing(data []byte) bool {
	return !content.Match(bytes.TrimLeft(bytes.ReplaceAll(data, []byte{0}, nil), "\ufeff\ufffd"))
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would wait for its writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	switch info, err := f.Stat(); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > manifest.MaxSize:
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, manifest.MaxSize>>20)
	}
	return io.ReadAll(f)
}

func (l *load) readManifests(path string) (objects []*manifest.Object, err error) {
	isManifest := func(name string) bool { return slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) }
	size := 0
	err = l.walk(path, isManifest, func(path string, data []byte) error {
		if isBlank(data) {
			return fmt.Errorf("%s: %w", path, errEmpty)
		}
		if size += len(data); size > manifest.MaxSize {
			return fmt.Errorf("with %s, its manifests are over the limit of %d MiB", path, manifest.MaxSize>>20)
		}
		more, err := manifest.Parse(path, data)
		if objects = append(objects, more...); len(more) == 0 {
			l.note(path, false)
		}
		return err
	})
	if err == nil && len(objects) == 0 {
		err = fmt.Errorf("%s holds no objects", path)
	}
	return objects, err
}
