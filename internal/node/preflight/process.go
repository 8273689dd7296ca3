package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

// tcpListen is the state of a listening socket in /proc/net/tcp.
const tcpListen = 0x0A

func (n node) checkPorts(context.Context) (problem.List, error) {
	holders, err := n.listeners(n.Ports)
	var findings problem.List
	for _, port := range n.Ports {
		if holder, taken := holders[port.Number]; taken {
			findings = append(findings, failure(fmt.Sprintf("port %d, which %s needs, is held by %s", port.Number, port.Component, holder),
				fmt.Sprintf("The kernel lists a TCP listener on port %d.", port.Number),
				fmt.Sprintf("Stop that program or move it to another port. To see it, run: ss -ltnp sport = :%d", port.Number))...)
		}
	}
	return findings, err
}

func (n node) checkOtherKubelet(context.Context) (problem.List, error) {
	if n.Adopting {
		return nil, nil
	}
	running, err := n.processes()
	var findings problem.List
	for _, p := range running {
		if !p.ours && slices.Contains([]string{"kubelet", "kubelite", "k3s", "k3s-server", "k3s-agent"}, p.name) {
			findings = append(findings, failure("a "+p.name+" that kubetend did not start is running",
				fmt.Sprintf("pid %d runs %s.", p.pid, p.executable),
				fmt.Sprintf("Stop and disable its service. To find that, run: systemctl status %d", p.pid))...)
		}
	}
	// A packaged kubelet fails and restarts until it finds a config, and would take this node's.
	for _, unit := range []string{"kubelet.service", "k3s.service", "k3s-agent.service"} {
		if link := n.enabledBy(unit); link != "" {
			findings = append(findings, failure(unit+" is enabled and would compete with kubetend's kubelet",
				link+" exists.", "Run: systemctl disable --now "+unit)...)
		}
	}
	return findings, err
}

// enabledBy returns the link that makes systemd start a unit, if there is one.
func (n node) enabledBy(unit string) string {
	const dir = "etc/systemd/system/"
	if target, _ := fs.ReadLink(n.files, dir+unit); !n.Facts.Systemd || target == os.DevNull {
		return ""
	}
	if _, err := fs.Stat(n.files, dir+unit+".d/"+layout.HoldDropIn); err == nil {
		return ""
	}
	link := dir + "multi-user.target.wants/" + unit
	if _, err := fs.Stat(n.files, link); err != nil {
		return ""
	}
	return "/" + link
}

type process struct {
	pid              int
	name, executable string
	// ours means that the process runs a program from kubetend's state folder, or
	// descends from one of kubetend's children.
	ours bool
}

// processes lists the processes in kubetend's network namespace. The others
// are in containers, where a kubelet causes no conflict.
func processes() ([]process, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	network, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return nil, err
	}
	stateDir, err := filepath.EvalSymlinks(layout.StateDir)
	if err != nil {
		stateDir = layout.StateDir
	}
	var list []process
	for _, p := range all {
		// These fail for a process that has ended or that is another user's.
		if theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID)); theirs != network {
			continue
		}
		if executable, _ := p.Executable(); executable != "" {
			name, _ := p.Comm()
			environment, _ := p.Environ()
			list = append(list, process{p.PID, name, executable, strings.HasPrefix(executable, stateDir+"/") || supervisor.Marked(environment)})
		}
	}
	return list, nil
}

// listeners describes who listens on those of the ports that are taken. It
// reads the kernel's table, since a trial bind could collide with a component
// that is starting.
func listeners(ports []distro.Port) (map[int]string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	holders := map[int]string{}
	//nolint:staticcheck // the replacement needs inet_diag, which small kernels leave out
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		sockets, err := read()
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel without IPv6
			return nil, err
		}
		for _, s := range sockets {
			if number := int(s.LocalPort); s.St == tcpListen && slices.ContainsFunc(ports, func(p distro.Port) bool { return p.Number == number }) {
				holders[number] = socketHolder(s.Inode)
			}
		}
	}
	return holders, nil
}

func socketHolder(inode uint64) string {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if files, _ := p.FileDescriptorTargets(); slices.Contains(files, fmt.Sprintf("socket:[%d]", inode)) {
			name, _ := p.Comm()
			return fmt.Sprintf("%s (pid %d)", name, p.PID)
		}
	}
	return "a process that cannot be seen from here"
}
