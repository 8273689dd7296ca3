//go:build lab

package lab_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestExec(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.lab.test")
	n1 := labtest.Start(t, 1).Host(1)
	for _, c := range []struct {
		stdin string
		args  []string
		want  labtest.Result
	}{
		{"in", []string{"sh", "-c", "cat; echo err >&2; exit 7"}, labtest.Result{Stdout: "in", Stderr: "err\n", Code: 7}},
		{"", []string{"printf", "[%s]", "a b", "--", "", "$HOME\xff"}, labtest.Result{Stdout: "[a b][--][][$HOME\xff]"}},
		{"", []string{"sh", "-c", "kill -TERM $$"}, labtest.Result{Code: 143}},
		{"", []string{"printenv", "KUBECONFIG", "HTTPS_PROXY"}, labtest.Result{Stdout: "/etc/kubernetes/admin.conf\n", Code: 1}},
		{"", []string{"kubeadm"}, labtest.Result{Stderr: `exec: "kubeadm": executable file not found in $PATH` + "\n", Code: 127}},
	} {
		if got := n1.Input(c.stdin, c.args...); got != c.want {
			t.Errorf("%q gave %#v, want %#v", c.args, got, c.want)
		}
	}
}

func TestHostsStartEmpty(t *testing.T) {
	l := labtest.Start(t, 2)
	n1, n2 := l.Host(1), l.Host(2)
	for command, want := range map[string]string{
		"hostname": "n2\n",
		"find /var/lib /var/log /opt -mindepth 1": "",
		// Those two are there only once the long scenarios have been prepared.
		"ls -I 'v1.3[56].*' /srv/bundles":          "default.tar\nv1.33.4+k3s1.tar\nv1.33.4.tar\nv1.34.3+k3s1.tar\nv1.34.3.tar\n",
		"find /srv -type f -writable":              "",
		"cat /proc/sys/net/ipv4/ip_forward":        "0\n",
		"findmnt -no PROPAGATION /":                "private\n",
		"find /etc -maxdepth 1 -name containerd":   "",
		"kubectl version --client | grep -c 1.37.": "1\n",
	} {
		if got := n2.Must("sh", "-c", command); got != want {
			t.Errorf("%s gave %q, want %q", command, got, want)
		}
	}
	n2.Must("kubetend", "bundle", "inspect", "/srv/bundles/v1.33.4.tar")
	if n1.Must("cat", "/etc/machine-id") == n2.Must("cat", "/etc/machine-id") {
		t.Error("the hosts share a machine ID")
	}
}

func TestPowerCut(t *testing.T) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	n1 := labtest.Start(t, 1).Host(1)
	before := n1.Must("cat", bootID)
	dirs := []string{"/etc", "/opt", "/root", "/usr/libexec", "/usr/local/bin", "/var/lib", "/var/log"}
	for _, dir := range dirs {
		n1.WriteFile(dir+"/lab.test/synced", "kept", 0o640)
	}
	n1.WriteFile("/run/lab.test", "for one boot", 0o644)
	n1.Must(append([]string{"sh", "-c", `for dir; do echo lost >"$dir/lab.test/unsynced"; done`, "sh"}, dirs...)...)

	n1.PowerCut()
	if got := n1.Run("true"); got.Code != 255 || !strings.Contains(got.Stderr, "n1 is off") {
		t.Errorf("a command on a host without power gave %v", got)
	}
	n1.Boot()

	for _, dir := range dirs {
		if got := n1.Must("sh", "-c", `stat -c %a "$1"; cat "$1"`, "sh", dir+"/lab.test/synced"); got != "640\nkept" {
			t.Errorf("the synced file in %s is %q", dir, got)
		}
		if got := n1.Run("cat", dir+"/lab.test/unsynced").Stdout; got != "" {
			t.Errorf("the unsynced file in %s still holds %q", dir, got)
		}
		if _, err := os.Stat(dir + "/lab.test"); err == nil {
			t.Errorf("a write to %s reached the machine", dir)
		}
	}
	if n1.Run("test", "-e", "/run/lab.test").Code != 1 {
		t.Error("/run outlived the boot")
	}
	if after := n1.Must("cat", bootID); after == before || after == readFile(t, bootID) {
		t.Errorf("the boot ID is not new: %s", after)
	}
}

func TestNetwork(t *testing.T) {
	l := labtest.Start(t, 3)
	n1, n2, n3 := l.Host(1), l.Host(2), l.Host(3)
	ping := func(from *labtest.Host, address string) bool {
		return from.Run("busybox", "ping", "-c1", "-W1", address).Code == 0
	}
	reaches := func(from *labtest.Host, address string) {
		t.Helper()
		eventually(t, from.Name+" reaches "+address, func() bool { return ping(from, address) })
	}
	misses := func(from *labtest.Host, address string) {
		t.Helper()
		if ping(from, address) {
			t.Errorf("%s reaches %s", from.Name, address)
		}
	}
	reaches(n1, "10.77.0.12")

	n2.Partition()
	misses(n1, n2.Address)
	reaches(n1, n3.Address)
	n2.PowerCut()
	n2.Boot()
	misses(n2, n3.Address)
	l.Heal()
	reaches(n1, n2.Address)

	n2.SetAddress("10.77.0.99")
	reaches(n1, "10.77.0.99")
	misses(n1, "10.77.0.12")
	if routes := n2.Must("ip", "route"); !strings.Contains(routes, "default via 10.77.0.1 ") {
		t.Errorf("the default route went with the old address:\n%s", routes)
	}
	n2.PowerCut()
	n2.Boot()
	reaches(n1, "10.77.0.99")
}

func TestMachineSettingsAreSafe(t *testing.T) {
	n1 := labtest.Start(t, 1).Host(1)
	for _, name := range []string{"vm/overcommit_memory", "kernel/panic", "kernel/keys/root_maxkeys", "fs/inotify/max_user_watches"} {
		path := "/proc/sys/" + name
		// Looking first keeps a broken lab from harming the machine through this test.
		if kind := n1.Must("stat", "-f", "-c", "%T", path); kind != "tmpfs\n" {
			t.Fatalf("%s is on %s", path, kind)
		}
		before := readFile(t, path)
		n1.Must("sh", "-c", `echo 4711 >"$1"`, "sh", path)
		if inside, outside := n1.Must("cat", path), readFile(t, path); inside != "4711\n" || outside != before {
			t.Errorf("%s is %q on the host and went from %q to %q on the machine", name, inside, before, outside)
		}
	}
	const forwarding = "/proc/sys/net/ipv4/ip_forward"
	before := readFile(t, forwarding)
	n1.Must("sh", "-c", `echo 1 >"$1"`, "sh", forwarding)
	if after := readFile(t, forwarding); after != before {
		t.Errorf("the machine's forwarding went from %q to %q", before, after)
	}
	for _, path := range []string{"/proc/sys/vm/dirty_ratio", "/proc/sys/kernel/core_pattern", "/sys/module"} {
		if options := n1.Must("findmnt", "-no", "VFS-OPTIONS", "-T", path); !strings.HasPrefix(options, "ro,") {
			t.Errorf("%s is mounted %s", path, options)
		}
	}
	capabilities := n1.Must("setpriv", "--dump")
	if !strings.Contains(capabilities, "sys_admin") || strings.Contains(capabilities, "sys_module") || strings.Contains(capabilities, "sys_time") {
		t.Errorf("a host's root may load modules or set the clock:\n%s", capabilities)
	}
}

// TestInitKeepsTheDaemon puts a script ahead of kubetend on PATH: init's side of
// the contract is the state file and the PID file, whatever the daemon is.
func TestInitKeepsTheDaemon(t *testing.T) {
	n1 := labtest.Start(t, 1).Host(1)
	n1.WriteFile("/usr/local/bin/kubetend", "#!/bin/sh\necho started $1\nmkdir -p "+layout.RunDir+
		"\necho $$ >"+layout.PIDFile+"\necho $$ >>/run/starts\nexec sleep 600\n", 0o755)
	await := func(starts int) string {
		t.Helper()
		var pids []string
		eventually(t, "the daemon has started again", func() bool {
			pids = strings.Fields(n1.Run("cat", "/run/starts").Stdout)
			return len(pids) >= starts
		})
		if len(pids) != starts {
			t.Fatalf("the daemon started as %v, want %d starts", pids, starts)
		}
		return pids[starts-1]
	}

	// The first one is not init's child: its parent lives on and never reaps it.
	n1.WriteFile(layout.StateFile, "{}", 0o600)
	n1.Must("sh", "-c", "(kubetend run & exec sleep 600) >/dev/null 2>&1 &")
	n1.Must("kill", "-KILL", await(1))
	n1.Must("kill", "-KILL", await(2))
	await(3)

	n1.PowerCut()
	n1.Boot()
	pid := await(1)
	if lines := strings.Split(n1.Must("cat", "/var/log/console.log"), "\n"); !slices.Contains(lines, "started run") {
		t.Errorf("the console holds %q", lines)
	}

	n1.Must("rm", layout.StateFile)
	n1.Must("kill", "-KILL", pid)
	// Nothing marks a start that does not happen, so this outwaits the restart delay.
	time.Sleep(1500 * time.Millisecond)
	await(1)
	if states := n1.Must("ps", "-e", "-o", "stat="); strings.Contains(states, "Z") {
		t.Errorf("init left a zombie: %q", states)
	}
}
