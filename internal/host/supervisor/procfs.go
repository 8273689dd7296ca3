package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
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
	data, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return procStat{}, err
	}
	// The command name, in parentheses, may contain anything.
	text := string(data)
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) < 20 {
		return procStat{}, fmt.Errorf("the stat file of process %d is cut short", pid)
	}
	stat := procStat{pid: pid, dead: fields[0] == "Z" || fields[0] == "X", frozen: fields[0] == "T"}
	wanted := strings.Join([]string{fields[1], fields[2], fields[3], fields[19]}, " ")
	if _, err := fmt.Sscan(wanted, &stat.parent, &stat.group, &stat.session, &stat.startTicks); err != nil {
		return procStat{}, fmt.Errorf("parse the stat file of process %d: %w", pid, err)
	}
	return stat, nil
}

func liveProcesses() ([]procStat, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var live []procStat
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if stat, err := readStat(pid); err == nil && !stat.dead {
			live = append(live, stat)
		}
	}
	return live, nil
}

func environment(pid int) []string {
	data, _ := os.ReadFile(procPath(pid, "environ"))
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 })
}

// executable returns the program's base name, also after an upgrade replaced it.
func executable(pid int) string {
	target, _ := os.Readlink(procPath(pid, "exe"))
	return filepath.Base(strings.TrimSuffix(target, " (deleted)"))
}

// hasOpen reports whether one of the process's descriptors links to target.
func hasOpen(pid int, target string) bool {
	dir := procPath(pid, "fd")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if link, _ := os.Readlink(filepath.Join(dir, entry.Name())); link == target {
			return true
		}
	}
	return false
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
