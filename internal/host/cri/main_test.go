package cri

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// stageVariable tells the test binary which of its three parts to play.
const stageVariable = "KUBETEND_CRI_TEST_STAGE"

// TestMain moves the tests, when run as root, into mount, network and process
// namespaces of their own. There they can use containerd's standard paths.
func TestMain(m *testing.M) {
	var code int
	var err error
	switch stage := os.Getenv(stageVariable); {
	case os.Geteuid() != 0, stage == "test":
		code = m.Run()
	case stage == "init":
		code, err = runInit()
	default:
		cmd := again("init")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:   unix.CLONE_NEWPID | unix.CLONE_NEWNET,
			Unshareflags: unix.CLONE_NEWNS,
			Pdeathsig:    unix.SIGKILL,
		}
		if err = cmd.Run(); errors.Is(err, unix.EPERM) {
			code, err = m.Run(), nil
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func again(stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

// runInit runs the tests and reaps the shims that they orphan.
func runInit() (int, error) {
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return 0, err
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return 0, err
	}
	tests := again("test")
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case pid == tests.Process.Pid:
			return status.ExitStatus(), nil
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, err
		}
	}
}
