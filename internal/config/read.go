package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a config.
const (
	maxSize    = 1 << 20 // of a file, and of all keys and values with aliases expanded
	maxValues  = 100_000 // keys and values, with aliases expanded
	maxDepth   = 32
	maxDropIns = 256
	maxFaults  = 100
)

func tooLarge(file string) Fault {
	return position{file: file}.fault("the config is larger than the limit of 1 MiB", "check that this is the right file")
}

// Read reads a config of at most 1 MiB. A larger one gives [Faults].
func Read(r io.Reader) ([]byte, error) { return read("", r) }

// ReadFile reads a regular file of at most 1 MiB. Anything else gives [Faults].
func ReadFile(path string) ([]byte, error) {
	// Look before opening: merely opening a device can set it off.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, Faults{position{file: path}.fault("not a regular file", "name a file, not a folder, a pipe or a device")}
	}
	// O_NONBLOCK, in case a FIFO has taken its place since.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return read(path, f)
}

func read(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	if len(data) > maxSize {
		return nil, Faults{tooLarge(name)}
	}
	return data, nil
}

// readFault describes why a file or folder could not be read.
func readFault(file string, err error) Fault {
	if faults, ok := errors.AsType[Faults](err); ok {
		return faults[0]
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return position{file: file}.fault("cannot be read: "+err.Error(), "check that it exists and that this user may read it")
}

// DropIns lists the drop-ins of dir in name order.
func DropIns(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if isDropIn(entry.Name()) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	if len(files) > maxDropIns {
		message := fmt.Sprintf("holds more than the limit of %d drop-ins", maxDropIns)
		return nil, Faults{position{file: dir}.fault(message, "combine some of them")}
	}
	return files, nil
}

// isDropIn tells drop-ins from what editors and package managers leave beside them.
func isDropIn(name string) bool {
	return strings.IndexAny(name, ".#~") != 0 &&
		slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// notText lists why a file can fail [firstBinary].
const notText = "damaged, in a legacy encoding, or in UTF-16 without a byte-order mark"

// decodeText returns data as UTF-8, without a byte-order mark and with every line
// ending in \n. It converts UTF-16 that starts with a byte-order mark, and leaves
// all other bytes as they are.
func decodeText(data []byte) string {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // Bad UTF-16 becomes U+FFFD, not an error.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
}

// firstBinary returns the line of the first byte that is not text, or 0.
func firstBinary(text string) int {
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }) {
			return i + 1
		}
	}
	return 0
}
