//go:build lab

package e2e

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const backupDir = "/var/lib/kubetend-backups/"

func (h host) backUp() string {
	h.t.Helper()
	return strings.TrimSuffix(h.Must("kubetend", "backup", "create"), "\n")
}

// nextRevision creates a ConfigMap, and returns the datastore's revision of it.
func (h host) nextRevision(name string) int {
	h.t.Helper()
	revision, err := strconv.Atoi(h.kubectl("create", "configmap", name, "-o", "jsonpath={.metadata.resourceVersion}"))
	if err != nil {
		h.t.Fatal(err)
	}
	return revision
}

type listedBackup struct {
	Name, Reason, Path string
	InBucket           bool
}

// backups lists those that were made for a reason. A bucket that is down lists none.
func (h host) backups(reason string) []listedBackup {
	h.t.Helper()
	all := decode[struct{ Backups []listedBackup }](h, h.Run("kubetend", "backup", "list", "-o", "json")).Backups
	return slices.DeleteFunc(all, func(b listedBackup) bool { return b.Reason != reason })
}

// backupHas reports whether a text is anywhere in a backup that is not encrypted.
func (h host) backupHas(name, text string) bool {
	h.t.Helper()
	reader, err := zstd.NewReader(nil)
	if err != nil {
		h.t.Fatal(err)
	}
	defer reader.Close()
	content, err := reader.DecodeAll([]byte(h.Must("cat", backupDir+name)), nil)
	if err != nil {
		h.t.Fatal(err)
	}
	return bytes.Contains(content, []byte(text))
}
