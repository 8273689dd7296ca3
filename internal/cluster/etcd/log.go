package etcd

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// clearSecret is the prefix of a Secret that the API server stores unencrypted.
const clearSecret = "k8s\x00\n\x0c\n\x02v1\x12\x06Secret"

// Logs lists the files of the member's write-ahead log.
func (a Access) Logs() []string {
	// The pattern is valid, and etcd itself reports a folder that cannot be read.
	names, _ := fs.Glob(os.DirFS(a.MemberDir()), "wal/*.wal")
	for i, name := range names {
		names[i] = filepath.Join(a.MemberDir(), name)
	}
	return names
}

// HoldsClearSecret reports whether a file of etcd's has a Secret that is not encrypted.
func HoldsClearSecret(path string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	// The pieces overlap, so that no match is cut in two.
	piece := make([]byte, 1<<20)
	for at := int64(0); ; at += int64(len(piece) - len(clearSecret)) {
		n, err := file.ReadAt(piece, at)
		if found := bytes.Contains(piece[:n], []byte(clearSecret)); found || errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return false, err
		}
	}
}
