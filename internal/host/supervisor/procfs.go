package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// Any process may vanish while it is being read, so most readers here answer
// with nothing rather than with an error.

// procStat is the part of /proc/PID/stat that places a process.
type procStat struct {
	pid, parent, group, session int
	// startTicks is the start time since boot. With pid, it names one process.
	startTicks   uint64
	dead, frozen bool
}

func procPath(pid int, name string) string {
	return filepath.Join("/proc", strconv.Itoa(pid), name)
}

func readStat(pid int) (procStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procStat{}, err
	}
	return statOf(proc)
}

func statOf(proc procfs.Proc) (procStat, error) {
	stat, err := proc.Stat()
	if err != nil {
		return procStat{}, fmt.Errorf("read the state of process %d: %w", proc.PID, err)
	}
	return procStat{
		pid: proc.PID, parent: stat.PPID, group: stat.PGRP, session: stat.Session, startTicks: stat.Starttime,
		dead: stat.State == "Z" || stat.State == "X", frozen: stat.State == "T",
	}, nil
}

func liveProcesses() ([]procStat, error) {
	procs, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("list the processes: %w", err)
	}
	var live []procStat
	for _, proc := range procs {
		if stat, err := statOf(proc); err == nil && !stat.dead {
			live = append(live, stat)
		}
	}
	return live, nil
}

// readProc returns the zero value if the process cannot be read.
func readProc[T any](pid int, read func(procfs.Proc) (T, error)) (value T) {
	if proc, err := procfs.NewProc(pid); err == nil {
		value, _ = read(proc)
	}
	return value
}

func environment(pid int) []string {
	// A process that has set its own title leaves empty entries.
	return slices.DeleteFunc(readProc(pid, procfs.Proc.Environ), func(entry string) bool { return entry == "" })
}

// executablePath returns the program's path, also after an upgrade replaced it.
func executablePath(pid int) string {
	return strings.TrimSuffix(readProc(pid, procfs.Proc.Executable), " (deleted)")
}

func executable(pid int) string { return filepath.Base(executablePath(pid)) }

// hasOpen reports whether one of the process's descriptors links to target.
func hasOpen(pid int, target string) bool {
	return slices.Contains(readProc(pid, procfs.Proc.FileDescriptorTargets), target)
}

func describe(pid int) string {
	return fmt.Sprintf("%q (PID %d)", executable(pid), pid)
}

func bootID() (string, error) {
	data, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("read the boot ID: %w", err)
	}
	return strings.TrimSpace(string(data)), nil
}
