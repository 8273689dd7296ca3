package guest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/layout"
)

const (
	console      = "/var/log/console.log"
	restartDelay = 500 * time.Millisecond
	pidFilePoll  = 100 * time.Millisecond
)

// keepDaemon plays the service manager: while kubetend is installed, it starts
// the daemon at boot and after each of its deaths. A daemon that "kubetend up"
// started is no child of init while "up" runs, so it is followed by its PID file.
func keepDaemon(c *children) {
	followed, due := 0, true
	for {
		switch pid := daemonPID(); {
		case pid != 0 && pid != followed:
			awaitExit(pid)
			// Removing the file is how a test takes the daemon out of init.
			followed, due = pid, daemonPID() != 0
			time.Sleep(restartDelay)
		case due && installed():
			if pid, err := runDaemon(c); err != nil {
				fmt.Fprintln(os.Stderr, "start the daemon:", err)
			} else if pid == daemonPID() {
				followed = pid
			}
			time.Sleep(restartDelay)
		default:
			due = false
			time.Sleep(pidFilePoll)
		}
	}
}

func installed() bool {
	// A real service outlasts the loss of kubetend's folder.
	return slices.ContainsFunc([]string{layout.StateFile, layout.StateCopy, layout.ArtifactDir}, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// daemonPID returns 0 if no daemon has said its PID.
func daemonPID() int {
	text, _ := os.ReadFile(layout.PIDFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// runDaemon returns the daemon's PID once it has ended.
func runDaemon(c *children) (int, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	log, err := os.OpenFile(console, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	pid, exit, err := c.start([]string{"kubetend", "run"}, nil, []uintptr{null.Fd(), log.Fd(), log.Fd()})
	if err != nil {
		return 0, err
	}
	fmt.Fprintf(log, "init: kubetend run (PID %d) ended with status %d\n", pid, <-exit)
	return pid, nil
}

func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
