//go:build lab

package lab_test

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/cgroup"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// commandLine drives bin/lab, on a lab that no person and no other test uses.
type commandLine struct {
	t              *testing.T
	bin, name, dir string
}

func newCommandLine(t *testing.T) commandLine {
	t.Helper()
	c := commandLine{t: t, bin: filepath.Join(labtest.Require(t), "lab"), name: "self-test"}
	cache, err := lab.DefaultCache()
	if err != nil {
		t.Fatal(err)
	}
	lock := cache.TestLock()
	if err := lock.Lock(); err != nil {
		t.Fatal(err)
	}
	c.dir = cache.Path("labs", c.name)
	t.Cleanup(func() {
		defer lock.Close()
		c.must("down")
	})
	c.must("down")
	return c
}

func (c commandLine) command(args ...string) *exec.Cmd {
	return exec.Command(c.bin, append([]string{"--name", c.name}, args...)...)
}

func (c commandLine) must(args ...string) string {
	c.t.Helper()
	out, err := c.command(args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("lab %q: %v\n%s", args, err, out)
	}
	return string(out)
}

// start runs a script on n1, and returns once that has printed a line.
func (c commandLine) start(script string) *exec.Cmd {
	c.t.Helper()
	cmd := c.command("exec", "n1", "--", "sh", "-c", script)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		_, err = bufio.NewReader(stdout).ReadString('\n')
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return cmd
}

// traces lists the files of the kernel's that mention the lab, and its folder.
func (c commandLine) traces() []string {
	var found []string
	for _, pattern := range []string{"/proc/[0-9]*/cmdline", "/proc/self/mountinfo", "/sys/block/loop*/loop/backing_file"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), c.dir+"/") {
				found = append(found, path)
			}
		}
	}
	id := fmt.Sprintf("kubetend-lab-%08x", crc32.ChecksumIEEE([]byte(c.dir)))
	_ = filepath.WalkDir(cgroup.Root, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(path), id) {
			found = append(found, path)
		}
		return nil
	})
	if _, err := os.Stat(c.dir); err == nil {
		found = append(found, c.dir)
	}
	return found
}

func TestDownLeavesNothing(t *testing.T) {
	c := newCommandLine(t)
	if got := c.must("up", "--nodes", "2"); got != "n1 10.77.0.11\nn2 10.77.0.12\n" {
		t.Errorf("up printed %q", got)
	}
	// What a node leaves: shared mounts, nested cgroups, frozen ones among them.
	running := c.start(`set -e; mount --make-rshared /; mount -t tmpfs tmpfs /mnt; cd /sys/fs/cgroup; [ ! -d freezer ] || cd freezer
		mkdir -p pods/one; sleep 600 & echo $! >pods/one/cgroup.procs; [ ! -f pods/freezer.state ] || echo FROZEN >pods/freezer.state
		echo ready; wait`)
	during := strings.Join(c.traces(), "\n")
	for _, kind := range []string{"cmdline", "backing_file", cgroup.Root} {
		if !strings.Contains(during, kind) {
			t.Fatalf("a running lab shows no %s:\n%s", kind, during)
		}
	}
	c.must("down")
	if left := c.traces(); len(left) > 0 {
		t.Errorf("down left %q", left)
	}
	if _ = running.Wait(); running.ProcessState.ExitCode() != 255 {
		t.Errorf("a command that lost its host ended with %v", running.ProcessState)
	}
}

func TestDownAfterAKilledUp(t *testing.T) {
	c := newCommandLine(t)
	for _, reached := range []string{"switch.log", "switch.sock", "n1/disk", "n1/init.log", "n1/init.sock"} {
		up := c.command("up", "--nodes", "2")
		if err := up.Start(); err != nil {
			t.Fatal(err)
		}
		eventually(t, reached+" exists", func() bool {
			_, err := os.Stat(filepath.Join(c.dir, reached))
			return err == nil
		})
		_, _ = up.Process.Kill(), up.Wait()
		c.must("down")
		// A process that had not yet started to listen ends by itself.
		eventually(t, "nothing is left of an up killed at "+reached, func() bool { return len(c.traces()) == 0 })
	}
}

func TestNoRouteOut(t *testing.T) {
	c := newCommandLine(t)
	c.must("up")
	// The machine has no end of any cable, and the switch no route but to the hosts.
	for _, path := range c.traces() {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), "switch.sock") {
			routes := strings.Split(strings.TrimSpace(readFile(t, filepath.Join(filepath.Dir(path), "net/route"))), "\n")[1:]
			if len(routes) != 1 || !strings.HasPrefix(routes[0], "br0\t00004D0A\t00000000") {
				t.Errorf("the switch has the routes %q", routes)
			}
			if strings.Contains(readFile(t, "/proc/net/dev"), " n1:") {
				t.Error("the port of n1 is on the machine")
			}
			return
		}
	}
	t.Fatal("found no switch")
}

func TestExecPassesSignals(t *testing.T) {
	c := newCommandLine(t)
	c.must("up")
	cmd := c.start(`trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done`)
	if err := cmd.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("an interrupted command ended with %v", cmd.ProcessState)
	}
	cmd = c.start(`echo ready; sleep 600`)
	_, _ = cmd.Process.Kill(), cmd.Wait()
	eventually(t, "the command of a killed client is gone", func() bool {
		return !strings.Contains(c.must("exec", "n1", "ps", "-e"), "sleep")
	})
}

func TestLogs(t *testing.T) {
	c := newCommandLine(t)
	c.must("up", "--nodes", "2")
	for _, host := range []string{"n1", "n2"} {
		c.must("exec", host, "--", "sh", "-c", `mkdir -p /var/log/pods/a /var/lib/kubetend; cd /var; hostname >log/pods/a/0.log
			echo {} >lib/kubetend/state.json; ln -s /etc/passwd log/link; sync -f .`)
	}
	c.must("powercut", "n2")
	dir := t.TempDir()
	c.must("logs", dir)
	for _, host := range []string{"n1", "n2"} {
		if got := readFile(t, filepath.Join(dir, host, "pods/a/0.log")) + readFile(t, filepath.Join(dir, host, "state.json")); got != host+"\n{}\n" {
			t.Errorf("saved %q of %s", got, host)
		}
		if _, err := os.Lstat(filepath.Join(dir, host, "link")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a link of %s was saved: %v", host, err)
		}
	}
	c.must("boot", "n2")
}

func TestRefusals(t *testing.T) {
	c := newCommandLine(t)
	refuse := func(command string, status int, reason string) {
		t.Helper()
		cmd := c.command(strings.Fields(command)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), reason) {
			t.Errorf("lab %s: %v: %s, want status %d and %q", command, cmd.ProcessState, out, status, reason)
		}
	}
	refuse("exec n1 -- true", 255, "there is no lab")
	refuse("up --nodes 10", 1, "1 to 9 hosts")
	refuse("down --name ../bundle", 1, "cannot name a lab")
	refuse("powercut", 2, "accepts 1 arg")
	c.must("up", "--nodes", "2")
	refuse("up", 1, "already up")
	refuse("boot n3", 1, "the last one is n2")
	refuse("address n1 10.77.0.12", 1, "the address of n2")
	refuse("address n1 eth0", 1, "not an IP address")
	for _, address := range []string{"10.77.0.0", "10.77.0.1", "10.77.0.255", "10.77.1.5", "fd00::1"} {
		refuse("address n1 "+address, 1, "not an address for a host")
	}
	if got := c.must("exec", "n1", "--", "ip", "-4", "-brief", "address"); !strings.Contains(got, "10.77.0.11/24") {
		t.Errorf("after refusals n1 has:\n%s", got)
	}
}
