package host

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

const mountsInOpt = "awk '$5 ~ \"^/opt/\" {print $5}' /proc/self/mountinfo | sort"

func TestUnmount(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `mount --make-rshared /; cd /opt; tmp() { mkdir -p "$1"; mount -t tmpfs tmpfs "$1"; }
		tmp user/disk; tmp user/disk/deeper; echo data >user/disk/deeper/file
		tmp kubelet; tmp kubelet-other; ln -s kubelet link
		mkdir kubelet/volume; mount --rbind user kubelet/volume
		tmp kubelet/a/hidden; tmp kubelet/a; tmp kubelet/a; tmp "kubelet/with space"; tmp kubelet/busy
		touch kubelet/file; mount --bind user/disk/deeper/file kubelet/file`)
	busy, err := os.Create("/opt/kubelet/busy/open")
	must(t, err)
	for _, dir := range []string{"/opt/link", "/opt/kubelet/", "/opt/missing"} {
		must(t, Unmount(dir))
		expect(t, mountsInOpt, "/opt/kubelet\n/opt/kubelet-other\n/opt/user/disk\n/opt/user/disk/deeper")
	}
	expect(t, "cat /opt/user/disk/deeper/file; findmnt -no PROPAGATION /opt/user/disk", "data\nshared")
	must(t, busy.Close())
}

func TestUnmountSparesADiskMountedOverABoundFolder(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `mount --make-rshared /; cd /opt; mkdir -p user kubelet/volume kubelet/other
		mount --bind user kubelet/volume; mount -t tmpfs tmpfs user; echo data >user/file; mount -t tmpfs tmpfs kubelet/other`)
	wantProblem(t, Unmount("/opt/kubelet"), CodeMounted, "/opt/user")
	expect(t, "cat /opt/user/file; "+mountsInOpt, "data\n/opt/kubelet/volume\n/opt/kubelet/volume\n/opt/user")
}

// A FUSE mount whose server never answers blocks as a dead NFS mount does.
func TestDeadMountBlocksNothing(t *testing.T) {
	if !isolated(t) {
		return
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		testenv.Skipf(t, "no FUSE: %v", err)
	}
	sh(t, "mkdir -p /opt/kubelet/dead")
	must(t, unix.Mount("dead", "/opt/kubelet/dead", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	wantProblem(t, RemoveTree("/opt/kubelet"), CodeMounted, "/opt/kubelet/dead")
	must(t, Unmount("/opt/kubelet"))
	must(t, RemoveTree("/opt/kubelet"))
	expect(t, "ls /opt", "")
}

func TestRemoveTree(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `cd /opt; mkdir -p user tree/a/volume tree/b/c disk target; echo data >user/file
		ln -s /opt/user tree/b/link; mkfifo tree/b/fifo; touch tree/file tree/b/c/x target/x plain
		mount --bind user tree/a/volume; mount --bind user/file tree/file
		mount -t tmpfs tmpfs disk; touch disk/x; ln -s target link; ln -s nowhere dangling; ln -s user/file filelink`)
	err := RemoveTree("/opt/tree")
	wantProblem(t, err, CodeMounted, "/opt/tree/a/volume is")
	wantProblem(t, err, CodeMounted, "/opt/tree/file is")
	expect(t, "cd /opt/tree; find . | sort", ".\n./a\n./a/volume\n./a/volume/file\n./file")

	must(t, Unmount("/opt/tree"))
	for _, name := range []string{"tree", "disk", "link/", "link", "plain", "dangling", "filelink", "missing/too"} {
		must(t, RemoveTree("/opt/"+name))
	}
	expect(t, "cd /opt; find . | sort; cat user/file", ".\n./disk\n./link\n./target\n./user\n./user/file\ndata")
}

func TestResolveRefusesMistakes(t *testing.T) {
	link := t.TempDir() + "/root"
	must(t, os.Symlink("/", link))
	for _, dir := range []string{"", ".", "relative", "/", "/etc/..", link} {
		if _, err := resolve(dir); err == nil || absent(err) {
			t.Errorf("resolve(%q): %v", dir, err)
		}
	}
}

func TestMoveAside(t *testing.T) {
	if !isolated(t) {
		return
	}
	const (
		fill = `mkdir -p $1/member; cd $1; echo data >member/db; ln -s member/db link; mkfifo fifo
			chown -h 7:8 member/db link; chmod 2750 member/db; chmod 710 .; touch -hd 2020-01-02 . * member/db`
		list = `cd $1; find . -printf '%p %y %m %U:%G %T@ %l\n' | sort; cat link`
	)
	for i, c := range []struct{ prepare, path, aside, left string }{
		{"", "/opt/etcd", "/opt/aside/day/etcd", "gone"},
		{"", "/opt/etcd", "/opt/aside/day/etcd.1", "gone"},
		{"mkdir /var/lib/etcd /opt/aside/day/.etcd.partial; touch /opt/aside/day/.etcd.partial/torn", "/var/lib/etcd", "/opt/aside/day/etcd.2", "gone"},
		{"mkdir /opt/disk; mount -t tmpfs tmpfs /opt/disk", "/opt/disk", "/opt/aside/day/etcd.3", ""},
		{"mkdir /opt/target; ln -s target /opt/link", "/opt/link", "/opt/aside/day/etcd.4", ""},
	} {
		sh(t, c.prepare)
		sh(t, fill, c.path)
		want := sh(t, list, c.path)
		for range 2 {
			must(t, MoveAside(c.path, "/opt/aside/day/etcd"))
		}
		if got := sh(t, list, c.aside); got != want {
			t.Errorf("%s holds:\n%s\nwant:\n%s", c.aside, got, want)
		}
		expect(t, "ls -A "+c.path+"/ 2>/dev/null || echo gone", c.left)
		expect(t, "ls -A /opt/aside/day | wc -l", fmt.Sprint(i+1))
	}
	expect(t, "stat -c %a /opt/aside /opt/aside/day", "700\n700")

	sh(t, "echo conf >/etc/admin.conf")
	must(t, MoveAside("/etc/admin.conf", "/opt/aside/admin.conf"))
	expect(t, "test ! -e /etc/admin.conf; cat /opt/aside/admin.conf", "conf")
}

func TestMoveAsideLosesNothingWhenItFails(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `cd /opt; mkdir -p small data/volume; mount -t tmpfs -o size=64k tmpfs small
		head -c 1000000 /dev/zero >data/db; mount -t tmpfs tmpfs data/volume`)
	wantProblem(t, MoveAside("/opt/data", "/opt/aside"), CodeMounted, "/opt/data/volume")
	must(t, Unmount("/opt/data"))
	for _, destination := range []string{"/opt/small/data", "/opt/data/inside"} {
		if MoveAside("/opt/data", destination) == nil {
			t.Errorf("moved to %s", destination)
		}
	}
	expect(t, "ls -A /opt/small; ls -A /opt/data; stat -c %s /opt/data/db", "db\nvolume\n1000000")
}
