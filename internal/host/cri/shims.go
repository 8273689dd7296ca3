package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// SearchedDirs lists the folders on the PATH of a running containerd or shim. A shim
// keeps the PATH that it was started with, and looks for runc there at every call.
func SearchedDirs() (dirs []string) {
	// A process that cannot be read has ended.
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		if name, _ := proc.Comm(); !strings.HasPrefix(name, "containerd") {
			continue
		}
		env, _ := proc.Environ()
		for _, variable := range env {
			if path, isPath := strings.CutPrefix(variable, "PATH="); isPath {
				dirs = append(dirs, filepath.SplitList(path)...)
			}
		}
	}
	return dirs
}

// endShims kills the shims of the containerd at socket, and their containers.
func endShims(ctx context.Context, socket string) error {
	isShim := func(pid int) bool { return servesSocket(pid, socket) }
	return await(ctx, changeTimeout, func(context.Context) error {
		pids, err := processes()
		if err != nil {
			return err
		}
		children := make(map[int][]int)
		for _, pid := range pids {
			parent := parentOf(pid)
			children[parent] = append(children[parent], pid)
		}

		var errs []error
		for _, shim := range slices.DeleteFunc(pids, func(pid int) bool { return !isShim(pid) }) {
			errs = append(errs, fmt.Errorf("containerd's shim with process ID %d has not ended", shim))
			// A shim inherits its containers' orphans. It goes last, or they would be lost to init.
			for _, child := range children[shim] {
				errs = append(errs, killIf(child, func(pid int) bool { return parentOf(pid) == shim && isShim(shim) }))
			}
			if len(children[shim]) == 0 {
				errs = append(errs, killIf(shim, isShim))
			}
		}
		return errors.Join(errs...)
	})
}

// servesSocket reports whether pid is a shim of the containerd at socket. A
// containerd inside a container has shims that name the same path, so the
// socket's folder is compared as the process sees it.
func servesSocket(pid int, socket string) bool {
	args := commandLine(pid)
	flag := slices.Index(args, "-address")
	if flag < 0 || !strings.HasPrefix(filepath.Base(args[0]), "containerd-shim") || flag+1 == len(args) || args[flag+1] != socket {
		return false
	}
	ours, err := os.Stat(filepath.Dir(socket))
	if err != nil {
		return false
	}
	theirs, err := os.Stat(filepath.Join("/proc", strconv.Itoa(pid), "root", filepath.Dir(socket)))
	return err == nil && os.SameFile(ours, theirs)
}

// killIf takes hold of the process before it checks it, so that the signal
// cannot reach another one that has been given the same ID.
func killIf(pid int, verified func(pid int) bool) error {
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	if verified(pid) {
		err = process.Kill()
	}
	return errors.Join(err, process.Release())
}

func processes() ([]int, error) {
	procs, err := procfs.AllProcs()
	var pids []int
	for _, proc := range procs {
		pids = append(pids, proc.PID)
	}
	return pids, err
}

// commandLine returns nothing for a process that has ended.
func commandLine(pid int) (args []string) {
	if proc, err := procfs.NewProc(pid); err == nil {
		args, _ = proc.CmdLine()
	}
	return args
}

// parentOf returns 0 for a process that has ended.
func parentOf(pid int) int {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, err := proc.Stat()
	if err != nil || stat.State == "Z" {
		return 0
	}
	return stat.PPID
}
