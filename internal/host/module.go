package host

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
)

// The modules that every node needs.
const (
	Overlay         = "overlay"
	BridgeNetfilter = "br_netfilter"
)

const modprobeTimeout = 30 * time.Second

// ModuleState says whether the kernel has a module.
type ModuleState int

// The states of a module.
const (
	ModuleAbsent ModuleState = iota
	ModuleLoadable
	// ModuleActive is loaded or built in.
	ModuleActive
)

// Module says whether the kernel has the named module, without loading it.
func Module(name string) ModuleState {
	name = moduleName(name)
	switch {
	case Exists("/sys/module/" + name), moduleListed("modules.builtin", name):
		return ModuleActive
	// A built-in module without parameters shows only through what it provides.
	case name == BridgeNetfilter && Exists("/proc/sys/net/bridge"), hasFilesystem(name):
		return ModuleActive
	case moduleListed("modules.dep", name):
		return ModuleLoadable
	}
	return ModuleAbsent
}

// loadModules reports only on the modules that the user named. Preflight judges
// the others, where the finding can be waived.
func loadModules(ctx context.Context, named []string) []error {
	for _, name := range []string{Overlay, BridgeNetfilter} {
		_ = loadModule(ctx, name)
	}
	var errs []error
	for _, name := range named {
		errs = append(errs, loadModule(ctx, name))
	}
	return errs
}

func loadModule(ctx context.Context, name string) error {
	if Module(name) == ModuleActive {
		return nil
	}
	modprobe, ok := Program("modprobe")
	if !ok {
		return fmt.Errorf("the kernel module %q is not loaded, and the host has no modprobe", name)
	}
	ctx, cancel := context.WithTimeout(ctx, modprobeTimeout)
	defer cancel()
	if out, err := command.New(ctx, modprobe, "--", name).CombinedOutput(); err != nil {
		return fmt.Errorf("load the kernel module %q: %w: %s", name, err, bytes.TrimSpace(out))
	}
	return nil
}

// moduleListed looks in one of depmod's lists, whose lines start with a
// module's file. A host may have no such lists.
func moduleListed(list, name string) bool {
	release, _ := Sysctl("kernel.osrelease")
	data, _ := os.ReadFile(filepath.Join("/lib/modules", release, list))
	for line := range strings.Lines(string(data)) {
		if file, _, ok := strings.Cut(line, ".ko"); ok && moduleName(filepath.Base(file)) == name {
			return true
		}
	}
	return false
}

func hasFilesystem(name string) bool {
	data, err := os.ReadFile("/proc/filesystems")
	return err == nil && bytes.Contains(data, []byte("\t"+name+"\n"))
}

// moduleName spells a name as the kernel does.
func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }
