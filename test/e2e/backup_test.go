//go:build lab && e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestBackups(t *testing.T) {
	s3Server(t)
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	remote := "backup:\n  recipients: [" + key.Recipient().String() + "]\n" + inBucket
	story(t, labtest.Start(t, 3),
		chapter{"a damaged backup is refused, and nothing changes", damagedBackups},
		chapter{"a restore in place makes controllers see the change", restoreInPlace},
		chapter{"a schedule that fails is a problem", failingSchedule},
		chapter{"scheduled backups reach the bucket, encrypted", func(h host) { toTheBucket(h, remote) }},
		chapter{"an empty host restores from the bucket", func(h host) { restoreElsewhere(h, remote, key.String()) }},
	)
}

const inBucket = "  s3: {url: 'http://10.77.0.13:8333/backups/edge', accessKey: edge, secretKey: open-sesame}\n"

func damagedBackups(h host) {
	h.want(h.withConfig(ownSettings, "up", "--bundle", bundle), 0)
	h.startWeb()
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "word=precious")
	file := backupDir + h.backUp()
	h.equal("the mode", h.sh("stat -c %a "+file), "600")
	h.sh("head -c -1 " + file + " >/root/cut; cp " + file + " /root/altered; printf damage | dd of=/root/altered bs=1 seek=50000 conv=notrunc")

	files, containers := h.sh(footprint), h.containers()
	for _, damaged := range []string{"/root/cut", "/root/altered", bundle} {
		h.want(h.Run("kubetend", "backup", "verify", damaged), 1, "backup-damaged")
		h.want(h.Run("kubetend", "backup", "restore", damaged, "--yes"), 1, "backup-damaged")
	}
	h.want(h.Run("kubetend", "backup", "restore", "none", "--yes"), 2, "backup list")
	h.want(h.Run("kubetend", "backup", "restore", file), 2, "--yes")
	h.equal("files", h.sh(footprint), files)
	h.equal("containers", h.containers(), containers)
}

func restoreInPlace(h host) {
	objects, name := h.objects(), h.backUp()
	h.kubectl("delete", "secret", "kept")
	before := h.nextRevision("too-late")
	h.Must("kubetend", "backup", "restore", name, "--yes")
	h.equal("objects", h.objects(), objects)
	if after := h.nextRevision("later"); after < before+1e8 || len(h.backups("before-restore")) != 1 {
		h.t.Errorf("the revision went from %d to %d, with the backups %v", before, after, h.backups("before-restore"))
	}
	h.awaitWeb()
}

const ownSettings = "secrets: {encryptAtRest: true}\nnetwork: {serviceCIDRs: [10.200.0.0/16]}\n"

func failingSchedule(h host) {
	h.want(h.withConfig(ownSettings+"backup:\n"+inBucket, "apply"), 2, "unencrypted")
	h.apply(ownSettings + "backup: {schedule: '@every 1s', dir: /etc/passwd/backups}")
	h.awaitProblem("backup-failed")
}

func toTheBucket(h host, remote string) {
	h.apply(ownSettings + remote + "  schedule: '@every 3s'\n  keep: 2\n  dir: null\n")
	h.awaitProblem("backup-not-copied")
	h.want(h.Run("kubetend", "backup", "create"), 1, "on this host only")
	first := h.backups("scheduled")[0].Name

	startS3(h.n(3))
	h.eventually("the newest two, in both places", func() error {
		list := h.backups("scheduled")
		if len(list) != 2 || list[0].Name == first || !list[0].InBucket || list[0].Path == "" {
			return fmt.Errorf("%+v", list)
		}
		return nil
	})
	h.awaitStatus("no problems", func(s status) bool { return len(s.codes()) == 0 })
	manual := h.backups("manual")
	if len(manual) == 0 {
		h.t.Error("no manual backup is listed")
	}
	for _, b := range manual {
		if b.InBucket != strings.HasSuffix(b.Name, ".age") {
			h.t.Errorf("only encrypted backups belong in the bucket: %+v", b)
		}
	}
	h.wantNotShown("open-sesame")
}

// wantNotShown checks a ready node's status, events, command lines and logs for a secret.
func (h host) wantNotShown(secret string) {
	h.t.Helper()
	h.empty("lines with the secret", h.grep(regexp.QuoteMeta(secret), "kubetend status -o json; kubetend events; ps axww; find /var/log/kubetend -type f -exec cat {} +"))
}

func s3Server(t *testing.T) string {
	cache, err := lab.DefaultCache()
	if err == nil {
		_, err = os.Stat(cache.S3Server())
	}
	if err != nil {
		testenv.Skipf(t, "'make lab' gets the S3 server only with micromamba: %v", err)
	}
	return cache.S3Server()
}

// startS3 runs SeaweedFS on a host, with an empty bucket.
func startS3(h host) {
	h.t.Helper()
	h.WriteFile("/srv/weed", string(h.read(s3Server(h.t))), 0o755)
	h.WriteFile("/srv/s3.json", `{"identities":[{"name":"edge","credentials":[{"accessKey":"edge","secretKey":"open-sesame"}],"actions":["Admin"]}]}`, 0o600)
	h.sh("mkdir /srv/data; setsid /srv/weed server -dir /srv/data -ip " + h.Address + " -master.volumeSizeLimitMB 64 -s3 -s3.config /srv/s3.json >/var/log/weed.log 2>&1 &")
	h.await("backups", "sh", "-c", "printf 's3.bucket.create -name backups\ns3.bucket.list\n' | timeout 10 /srv/weed shell -master "+h.Address+":9333 | grep size")
}

func restoreElsewhere(h host, remote, key string) {
	n2 := h.n(2)
	objects, admin, name := h.objects(), h.Must("kubetend", "kubeconfig"), h.backUp()
	h.PowerCut()

	n2.WriteFile("/root/key", key+"\n", 0o600)
	n2.WriteFile("/root/old-admin.conf", admin, 0o600)
	h.want(n2.withConfig(remote, "backup", "list"), 0, name)
	h.want(n2.withConfig(remote, "backup", "restore", name, "--yes"), 1, "backup-locked")
	h.want(n2.withConfig(remote, "backup", "restore", name, "--yes", "-i", "/root/key", "--bundle", oldBundle), 1, "bundle of "+current)
	h.empty("what n2 has", n2.existing("/etc/kubetend /var/lib/kubetend"))

	h.want(n2.withConfig(remote, "backup", "restore", name, "--yes", "-i", "/root/key", "--bundle", bundle), 0)
	n2.awaitMembers("n2", "n2")
	h.equal("objects", n2.objects(), objects)
	h.equal("the Secret, by the old certificate", n2.kubectl("--kubeconfig", "/root/old-admin.conf", "--server", "https://"+n2.Address+":6443",
		"get", "secret", "kept", "-o", "go-template={{.data.word | base64decode}}"), "precious")
	n2.awaitWeb()
}
