package sctl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Breakpoints is a folder with a file for each breakpoint, so that breakpoints can be set without a
// daemon, and before the state volume is mounted.
type Breakpoints string

// BreakpointDir is that folder on a device.
const BreakpointDir Breakpoints = "/persist/k3s"

const breakPrefix = "wait_"

// List returns their names, in order.
func (b Breakpoints) List() (names []string, err error) {
	entries, err := os.ReadDir(string(b))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the breakpoints: %w", err)
	}
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), breakPrefix); ok && name != "" && !entry.IsDir() {
			names = append(names, name)
		}
	}
	return names, nil
}

func (b Breakpoints) path(name string) string { return filepath.Join(string(b), breakPrefix+name) }

const breakUsage = program + ` break <set|clear|list> [name|--all]

A breakpoint holds the daemon until it is cleared, also after a reboot.

  k3s-install   before k3s is fetched
  containerd    before the runtime starts
  wait          EVE's host duties make no repairs
  longhorn, …   that add-on is neither installed nor changed`

func (c Command) runBreak(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "list":
		return c.forEach(func(name string) error { _, err := fmt.Fprintln(c.Stdout, name); return err })
	case len(args) != 2 || args[0] != "set" && args[0] != "clear":
		return usageError(breakUsage)
	}
	switch verb, name := args[0], args[1]; {
	case verb == "clear" && name == "--all":
		return c.forEach(c.clear)
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, `/\`):
		return fmt.Errorf("invalid breakpoint name %q", name)
	case verb == "clear":
		return c.clear(name)
	default:
		return c.set(name)
	}
}

func (c Command) forEach(do func(name string) error) error {
	names, err := c.Breakpoints.List()
	if err == nil && names == nil {
		fmt.Fprintln(c.Stdout, "no breakpoints set")
	}
	for _, name := range names {
		err = errors.Join(err, do(name))
	}
	return err
}

func (c Command) set(name string) error {
	path := c.Breakpoints.path(name)
	if err := durable.WriteFile(path, nil, 0o644); err != nil {
		return err
	}
	fmt.Fprintf(c.Stdout, "breakpoint %q set (%s)\n", name, path)
	return nil
}

func (c Command) clear(name string) error {
	path, outcome := c.Breakpoints.path(name), "cleared"
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		outcome = "was not set"
	} else if err := durable.Remove(path); err != nil {
		return err
	}
	fmt.Fprintf(c.Stdout, "breakpoint %q %s\n", name, outcome)
	return nil
}
