package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodePortHeld means that another process listens on one of a child's ports.
const CodePortHeld problem.Code = "port-held"

const portInterval = 100 * time.Millisecond

func awaitPorts(ctx context.Context, name string, ports []int, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for _, port := range ports {
		for {
			inode, err := listener(port)
			if err != nil {
				return err
			}
			if inode == "" {
				break
			}
			if time.Now().After(deadline) {
				return &problem.Problem{
					Code:     CodePortHeld,
					Severity: problem.Error,
					Message:  fmt.Sprintf("%s needs TCP port %d, which is held by %s", name, port, holder(inode)),
					Remedy:   "Stop that process, and disable whatever starts it.",
				}
			}
			if err := delay.Sleep(ctx, portInterval); err != nil {
				return fmt.Errorf("wait for TCP port %d: %w", port, err)
			}
		}
	}
	return nil
}

// listener returns the inode of a socket that listens on the port, if any does.
// A trial bind would not tell whose it is, and would itself open the port.
func listener(port int) (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	for _, table := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // Its replacement needs the sock_diag modules, which a host may lack.
		sockets, err := table()
		// A kernel without IPv6 lacks the second table.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("list the TCP sockets: %w", err)
		}
		for _, socket := range sockets {
			if socket.St == unix.BPF_TCP_LISTEN && socket.LocalPort == uint64(port) {
				return strconv.FormatUint(socket.Inode, 10), nil
			}
		}
	}
	return "", nil
}

func holder(inode string) string {
	live, _ := liveProcesses() // The port is held whether or not a name is found.
	for _, s := range live {
		if hasOpen(s.pid, "socket:["+inode+"]") {
			return describe(s.pid)
		}
	}
	return "a process that is not visible from here"
}
