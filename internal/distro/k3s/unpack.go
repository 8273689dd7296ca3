package k3s

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// k3s unpacks its programs once for each release, without syncing them, and trusts the folder from
// then on. It updates its links only when it unpacks. So the driver makes k3s unpack in advance, and
// records each synced folder in a link of its own.
const (
	current     = unpackDir + "/current"
	unpackedDir = ownDir + "/unpacked"
	listingDir  = ownDir + "/listings"

	unpackTimeout = 10 * time.Minute
)

func receiptOf(node distro.Node) string { return filepath.Join(unpackedDir, node.Config.Version) }

func resolve(link string) string {
	path, _ := filepath.EvalSymlinks(link) // A dangling link gives "".
	return path
}

func isUnpacked(node distro.Node) bool {
	own := resolve(receiptOf(node))
	listed := read(listingOf(node))
	return own != "" && own == resolve(current) && !slices.ContainsFunc(strings.Split(listed, "\n"), changed)
}

// listingOf names the file that describes each unpacked file, and each of k3s's links to a plugin, on a line.
func listingOf(node distro.Node) string { return filepath.Join(listingDir, node.Config.Version) }

// describe returns a file's line. It leaves out the details of a plugin, which an add-on may replace.
func describe(path string) string {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return ""
	case filepath.Dir(path) == pluginDir:
		return path + "\tis there"
	}
	return fmt.Sprint(path, "\t", info.Mode(), info.Size(), info.ModTime().Unix())
}

func changed(line string) bool {
	path, _, _ := strings.Cut(line, "\t")
	return describe(path) != line
}

// listUnpacked writes the listing, unless there is one.
func listUnpacked(node distro.Node) error {
	if host.Exists(listingOf(node)) {
		return nil
	}
	programs, _ := filepath.Glob(resolve(current) + "/bin/*") // The pattern is valid.
	var lines []string
	for _, path := range append(programs, ownPlugins()...) {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			lines = append(lines, describe(path))
		}
	}
	return durable.WriteFile(listingOf(node), []byte(strings.Join(lines, "\n")), 0o600)
}

// ownPlugins lists k3s's links to its CNI plugins. Operators keep other plugins beside them.
func ownPlugins() []string {
	plugins, _ := filepath.Glob(pluginDir + "/*") // The pattern is valid.
	return slices.DeleteFunc(plugins, func(path string) bool {
		target, _ := os.Readlink(path) // A regular file gives "".
		return filepath.Dir(filepath.Dir(filepath.Dir(target))) != unpackDir
	})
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
	if err := errors.Join(durable.Remove(receiptOf(node)), durable.Remove(listingOf(node))); err != nil {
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
	if err := errors.Join(durable.SyncFS(unpackDir), durable.MkdirAll(unpackedDir, 0o700), listUnpacked(node)); err != nil {
		return err
	}
	return durable.Symlink(resolve(current), receiptOf(node))
}

func removeUnpacked() (err error) {
	for _, link := range append(ownPlugins(), current, unpackDir+"/previous", unpackDir+"/.lock") {
		err = errors.Join(err, durable.Remove(link))
	}
	return errors.Join(err, distro.RemoveTrees(append(releaseDirs(), unpackedDir, listingDir)...))
}
