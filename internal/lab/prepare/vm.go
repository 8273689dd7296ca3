package prepare

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/kubetend/kubetend/internal/lab"
)

//go:embed vm-image.sh
var vmImageScript string

func (b Builder) vm(ctx context.Context) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the virtual machine needs a machine with amd64")
	}
	err := b.ensure(entry{dir: b.Cache.VMImage(), key: vmImageScript}, func(dir string) error {
		_, err := run(ctx, "bash", "-c", vmImageScript, "vm-image.sh", dir)
		return err
	})
	if err != nil {
		return err
	}
	return b.vmBundles(ctx)
}

// vmBundles is a disk of its own because bundles change far more often than the system.
func (b Builder) vmBundles(ctx context.Context) error {
	var bundles, keys []string
	for _, name := range append(lab.Versions(), lab.Default) {
		file := b.Cache.Bundle(name)
		bundles, keys = append(bundles, file), append(keys, filepath.Join(filepath.Dir(file), keyFile))
	}
	key, err := digest(keys...)
	if err != nil {
		return err
	}
	disk := b.Cache.VMBundles()
	return b.ensure(entry{dir: filepath.Dir(disk), key: key}, func(dir string) error {
		content := filepath.Join(dir, "content")
		if err := os.Mkdir(content, 0o755); err != nil {
			return err
		}
		for _, file := range bundles {
			if err := os.Link(file, filepath.Join(content, filepath.Base(file))); err != nil {
				return err
			}
		}
		if _, err := run(ctx, "mkfs.ext4", "-q", "-L", "bundles", "-O", "^has_journal", "-d", content, filepath.Join(dir, filepath.Base(disk)), "8G"); err != nil {
			return err
		}
		return os.RemoveAll(content)
	})
}
