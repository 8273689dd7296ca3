package k3s

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/distro"
)

// k3s unpacks its programs once for each release, without syncing them, and trusts the folder from
// then on. It updates its links only when it unpacks. So the driver makes k3s unpack in advance, and
// records each synced folder in a link of its own.
const (
	current     = unpackDir + "/current"
	unpackedDir = ownDir + "/unpacked"

	unpackTimeout = 10 * time.Minute
)

func receiptOf(node distro.Node) string { return filepath.Join(unpackedDir, node.Config.Version) }

func resolve(link string) string {
	path, _ := filepath.EvalSymlinks(link) // A dangling link gives "".
	return path
}

func isUnpacked(node distro.Node) bool {
	own := resolve(receiptOf(node))
	return own != "" && own == resolve(current)
}

// releaseDirs lists the folders that are named by a digest, complete or not.
func releaseDirs() []string {
	dirs, _ := filepath.Glob(unpackDir + "/[0-9a-f][0-9a-f][0-9a-f][0-9a-f]*") // The pattern is valid.
	return dirs
}

// unpack makes k3s unpack the node's release. It keeps other complete releases, as running pods'
// shims use their programs.
func unpack(node distro.Node) error {
	if isUnpacked(node) {
		return nil
	}
	if err := durable.Remove(receiptOf(node)); err != nil {
		return err
	}
	receipts, err := filepath.Glob(unpackedDir + "/*")
	unsound := slices.DeleteFunc(releaseDirs(), func(dir string) bool {
		return slices.ContainsFunc(receipts, func(receipt string) bool { return resolve(receipt) == resolve(dir) })
	})
	if err := errors.Join(err, distro.RemoveTrees(unsound...), durable.Remove(current)); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), unpackTimeout)
	defer cancel()
	cmd := command.New(ctx, node.Programs.K3s, "check-config")
	cmd.Env = distro.Environment()
	// Any subcommand unpacks the programs. The result of check-config does not matter.
	output, err := cmd.CombinedOutput()
	if resolve(current) == "" {
		return errors.Join(fmt.Errorf("k3s has not unpacked its programs:\n%s", logfile.Excerpt(string(output))), err)
	}
	if err := errors.Join(durable.SyncFS(unpackDir), durable.MkdirAll(unpackedDir, 0o700)); err != nil {
		return err
	}
	return durable.Symlink(resolve(current), receiptOf(node))
}

// removeUnpacked leaves the CNI plugins that operators keep beside k3s's links.
func removeUnpacked() (err error) {
	plugins, _ := filepath.Glob(pluginDir + "/*") // The pattern is valid.
	plugins = slices.DeleteFunc(plugins, func(path string) bool {
		target, _ := os.Readlink(path) // A regular file gives "".
		return filepath.Dir(filepath.Dir(filepath.Dir(target))) != unpackDir
	})
	for _, link := range append(plugins, current, unpackDir+"/previous", unpackDir+"/.lock") {
		err = errors.Join(err, durable.Remove(link))
	}
	return errors.Join(err, distro.RemoveTrees(append(releaseDirs(), unpackedDir)...))
}
