package podnet

import (
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/host"
)

// inventoryFile records the plugins that kubetend copied into BinDir. They are
// copies because add-ons install their own with cp, which writes through a link.
const inventoryFile = BinDir + "/.kubetend.json"

// inventory is keyed by plugin name.
type inventory map[string]installed

type installed struct {
	SHA256 string `json:"sha256"`
	// The source's size and time save reading every plugin at every boot.
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
}

// Plugins finds a folder in which the host has its own set of the plugins that
// the network and the runtime need. What kubetend installed does not count.
func Plugins() (dir string, ok bool) {
	ours := readInventory()
	for _, dir := range []string{BinDir, "/usr/lib/cni", "/usr/libexec/cni"} {
		lacks := func(name string) bool {
			plugin := filepath.Join(dir, name)
			return !isPlugin(plugin) || sameFile(plugin, filepath.Join(BinDir, name)) && ours.owns(name)
		}
		if !slices.ContainsFunc([]string{"bridge", "host-local", "loopback"}, lacks) {
			return dir, true
		}
	}
	return "", false
}

// InstallPlugins copies the plugins of a folder into BinDir. It renews its own
// earlier copies when their source changes, and leaves all others alone.
func InstallPlugins(from string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return fmt.Errorf("list the CNI plugins: %w", err)
	}
	ours := readInventory()
	for _, entry := range entries {
		if source := filepath.Join(from, entry.Name()); isPlugin(source) {
			if err := ours.install(source); err != nil {
				return fmt.Errorf("install the CNI plugin %s: %w", entry.Name(), err)
			}
		}
	}
	return nil
}

func (inv inventory) install(source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	name := filepath.Base(source)
	target := filepath.Join(BinDir, name)
	unchanged := inv[name].Size == info.Size() && inv[name].Modified.Equal(info.ModTime())
	if isPlugin(target) && (filepath.Dir(source) == BinDir || !inv.damaged(name) && (unchanged || !inv.owns(name))) {
		return nil
	}
	sum, _, err := download.Measure(source)
	if err != nil {
		return err
	}
	// In this order, no power cut leaves a copy that the inventory does not know.
	if err := durable.Remove(target); err != nil {
		return err
	}
	inv[name] = installed{SHA256: sum, Size: info.Size(), Modified: info.ModTime()}
	data, err := json.Marshal(inv)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(inventoryFile, data, 0o644); err != nil {
		return err
	}
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	return errors.Join(durable.WriteFrom(target, f, 0o755), f.Close())
}

// DamagedPlugins lists the copies in BinDir that InstallPlugins would have to make again.
func DamagedPlugins(from string) (paths []string) {
	ours := readInventory()
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap"} {
		_, listed := ours[name]
		if path := filepath.Join(BinDir, name); ours.damaged(name) || !isPlugin(path) && (listed || from == "" || isPlugin(filepath.Join(from, name))) {
			paths = append(paths, path)
		}
	}
	return paths
}

// damaged tells a copy that has been harmed from one that an add-on has replaced. Another build has another size, and all of its sections.
func (inv inventory) damaged(name string) bool {
	path := filepath.Join(BinDir, name)
	info, err := os.Stat(path)
	entry, listed := inv[name]
	if err != nil || !listed {
		return false
	} else if info.Size() == entry.Size {
		return !inv.owns(name)
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	// An add-on may also have put a script there.
	magic, _ := io.ReadAll(io.LimitReader(file, int64(len(elf.ELFMAG))))
	_, err = elf.NewFile(file)
	return string(magic) == elf.ELFMAG && err != nil
}

func removePlugins() error {
	ours := readInventory()
	for name := range ours {
		if ours.owns(name) {
			if err := durable.Remove(filepath.Join(BinDir, name)); err != nil {
				return err
			}
		}
	}
	return durable.Remove(inventoryFile)
}

// readInventory takes a missing or damaged inventory for an empty one, which errs on
// the side of leaving plugins alone.
func readInventory() inventory {
	var inv inventory
	data, err := os.ReadFile(inventoryFile)
	if err != nil || json.Unmarshal(data, &inv) != nil || inv == nil {
		return inventory{}
	}
	return inv
}

// owns reports whether the plugin in BinDir is still the one that kubetend put there.
func (inv inventory) owns(name string) bool {
	entry, ok := inv[name]
	if !ok {
		return false
	}
	sum, _, err := download.Measure(filepath.Join(BinDir, name))
	return err == nil && sum == entry.SHA256
}

func isPlugin(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && info.Size() > 0
}

// CapturingPortmap returns the version of a portmap in BinDir that kubetend may not replace, and whose
// rules would give one pod all traffic for its port. That takes a host on which it picks nftables.
func CapturingPortmap(ctx context.Context) string {
	if _, hasIPTables := host.Program("iptables"); hasIPTables || readInventory().owns("portmap") {
		return ""
	}
	version := host.ProgramVersion(ctx, filepath.Join(BinDir, "portmap"))
	if release.Older(version, "v1.6.0") || !release.Older(version, "v1.9.0") {
		return ""
	}
	return version
}
