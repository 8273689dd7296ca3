// Command stage installs kubetend and the files that go with it under a prefix.
// 'make install', the tarballs and the packages are all made by it. It runs in
// the root of the checkout.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/cli"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/service"
)

// preset keeps an image's first boot, at which systemd may enable every unit,
// from making a node.
const preset = "disable " + service.Unit + "\n"

func main() {
	program := flag.String("program", "", "the kubetend binary")
	prefix := flag.String("prefix", "", "where the files will be used")
	destDir := flag.String("destdir", "", "a folder that stands for the root")
	flag.Parse()
	syscall.Umask(0o022)
	if err := stage(os.DirFS("."), *program, *prefix, *destDir); err != nil {
		fmt.Fprintln(os.Stderr, "stage:", err)
		os.Exit(1)
	}
}

// file is one to install, with its path under the prefix.
type file struct {
	path string
	data []byte
	mode fs.FileMode
}

// stage writes nothing unless it has all the files. Each is replaced by a
// rename, so a daemon may be running the old program.
func stage(checkout fs.FS, program, prefix, destDir string) error {
	files, err := collect(checkout, program, prefix)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := durable.WriteFile(filepath.Join(destDir, prefix, f.path), f.data, f.mode); err != nil {
			return err
		}
	}
	return nil
}

func collect(checkout fs.FS, program, prefix string) ([]file, error) {
	executable := filepath.Join(prefix, "bin", "kubetend")
	unit, err := service.UnitFile(executable)
	if err != nil {
		return nil, fmt.Errorf("choose another prefix: %w", err)
	}
	script, errScript := service.OpenRCScript(executable)
	binary, errBinary := os.ReadFile(program)
	schema, errSchema := config.Schema()
	pages, errPages := manPages(cli.Commands())
	manual, errManual := copies(checkout, "share/doc/kubetend", "LICENSE", "README.md", "docs", "examples")
	var bash, zsh, fish bytes.Buffer
	root := cli.Commands()
	errShells := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))

	files := []file{
		{"bin/kubetend", binary, 0o755},
		{"lib/systemd/system/" + service.Unit, unit, 0o644},
		{"lib/systemd/system-preset/80-kubetend.preset", []byte(preset), 0o644},
		// In /etc/init.d, systemd's tools would take it for a System V script.
		{"share/kubetend/openrc/kubetend", script, 0o755},
		{"share/kubetend/node.schema.json", schema, 0o644},
		{"share/bash-completion/completions/kubetend", bash.Bytes(), 0o644},
		{"share/zsh/site-functions/_kubetend", zsh.Bytes(), 0o644},
		{"share/fish/vendor_completions.d/kubetend.fish", fish.Bytes(), 0o644},
	}
	return slices.Concat(files, pages, manual), errors.Join(errScript, errBinary, errSchema, errPages, errManual, errShells)
}

// copies returns the named files and folders of the checkout, placed in dir.
func copies(checkout fs.FS, dir string, names ...string) (files []file, err error) {
	for _, name := range names {
		err = errors.Join(err, fs.WalkDir(checkout, name, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(checkout, path)
			files = append(files, file{filepath.Join(dir, path), data, 0o644})
			return err
		}))
	}
	return files, err
}
