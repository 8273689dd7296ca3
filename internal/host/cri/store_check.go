package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/cri/imagestore"
)

// CheckCommand is the hidden kubetend command that calls [CheckCopies].
const CheckCommand = "check-containerd"

// StoreDamage is what is wrong with containerd's own records. The zero value means nothing.
type StoreDamage struct {
	// File is the database that cannot be used, and Why says why.
	File, Why string
	// Folders has the folders of layers that are gone, by chain ID.
	Folders map[string]string
}

// CheckStore reads containerd's databases, whether it runs or not. It fails if it cannot tell. The
// check runs in a child process, because reading a corrupt page crashes the reader.
func (r Runtime) CheckStore(ctx context.Context) (damage StoreDamage, err error) {
	if r.Kind != config.Containerd {
		return damage, nil
	}
	// containerd keeps the files locked.
	copies, err := os.MkdirTemp(layout.RunDir, "containerd-")
	if err != nil {
		return damage, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(copies)) }()
	files := []string{filepath.Join(r.Folder(), imagestore.MetadataFile), filepath.Join(r.Folder(), imagestore.SnapshotsFile)}
	digest := func() (sums string) {
		for _, file := range files {
			sum, _, _ := download.Measure(file) // One that is gone has none.
			sums += sum
		}
		return sums
	}
	before := digest()
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err = cmp.Or(ignoreMissing(err), os.WriteFile(filepath.Join(copies, filepath.Base(file)), data, 0o600)); err != nil {
			return damage, err
		}
	}
	if damage, err = checkInChild(ctx, r.Folder(), copies); digest() != before {
		return StoreDamage{}, errors.New("containerd has written to its databases meanwhile")
	}
	return damage, err
}

func checkInChild(ctx context.Context, root, copies string) (damage StoreDamage, err error) {
	self, err := os.Executable()
	if err != nil {
		return damage, err
	}
	out, err := command.New(ctx, self, CheckCommand, root, copies).Output()
	for line := range bytes.Lines(out) {
		_ = json.Unmarshal(line, &damage) // The last may be cut short.
	}
	// A check that was killed, or has run out of memory or threads, is no evidence of damage.
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && exit.Exited() && damage.File != "" &&
		!regexp.MustCompile(`out of memory|cannot allocate memory|new OS thread`).Match(exit.Stderr) {
		damage.Why, _, _ = strings.Cut(string(exit.Stderr), "\n")
		return damage, nil
	}
	return StoreDamage{Folders: damage.Folders}, err
}

// CheckCopies is the child's part of CheckStore. It writes what it knows as it goes, as it may not get to the end.
func CheckCopies(out io.Writer, root, copies string) error {
	lines := json.NewEncoder(out)
	folders, err := imagestore.Check(root, copies, func(file string) { _ = lines.Encode(StoreDamage{File: file}) })
	if err != nil || len(folders) == 0 {
		return err
	}
	return lines.Encode(StoreDamage{Folders: folders})
}

// RestoreSnapshots unpacks the layers again whose folders CheckStore has found to be gone.
func (c *Client) RestoreSnapshots(ctx context.Context, folders map[string]string) error {
	store, _, err := c.liveStore(ctx)
	if err != nil {
		return err
	}
	return store.Restore(ctx, folders)
}
