//go:build lab && e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestPowerCutOnALoneNode(t *testing.T) {
	sideBySide(t, 1,
		chapter{"init, stop, start and reset", func(h host) { cutInit(h); cutStopAndStart(h); cutReset(h) }},
		chapter{"reconfigure, update and restart", cutChanges},
		chapter{"upgrade and restore", func(h host) { cutUpgrade(h); cutRestore(h) }},
		chapter{"init of k3s", cutK3sInit},
	)
}

func TestPowerCutInACluster(t *testing.T) {
	sideBySide(t, 3,
		chapter{"a worker joins, leaves and is removed", cutWorker},
		chapter{"a member is replaced, and quorum recovered", func(h host) { cutReplacement(h); cutRecovery(h) }},
	)
}

func TestPowerCutAsAVoterMoves(t *testing.T) {
	sideBySide(t, 2, chapter{"it joins", cutVotersJoin}, chapter{"it leaves", cutVotersLeave})
}

func cutInit(h host) {
	h.cutPlanned("init", "", everyPoint, "up", "--bundle", bundle)
	h.awaitReady()
	h.startWeb()
	h.awaitWeb()
}

func cutStopAndStart(h host) {
	h.cutStarted("stop", "stop-kubelet", everyPoint, func() { h.Must("kubetend", "stop", "--no-wait") })
	h.awaitStatus("the stop", func(s status) bool { return s.State == "stopped" })
	h.want(h.Run("pgrep", "-x", "kubelet"), 1)
	h.Must("kubetend", "start")
	h.cutStarted("start", "prepare-host", afterWrites, h.reboot)
	h.awaitReady()
	h.awaitWeb()
}

func cutReset(h host) {
	// The last step removes the breakpoints themselves.
	butLast := func(operation string, steps []string) []string { return everyPoint(operation, steps[:len(steps)-1]) }
	h.cutStarted("reset", "stop-kubelet", butLast, func() { h.Must("kubetend", "reset", "--yes", "--no-wait") })
	h.await("", "test", "!", "-e", "/var/lib/kubetend")
	h.awaitNoProcess(".*kubetend.*")
	h.reboot()
	h.wantGone()
	h.sh("test -s /var/lib/kubetend-aside/*-reset/var/lib/etcd/member/snap/db")
}

func cutChanges(h host) {
	const config = "api: {extraSANs: [edge.example.com]}\nsecrets: {encryptAtRest: true}\n"
	h.want(h.withConfig("secrets: {encryptAtRest: false}", "up", "--bundle", bundle), 0)
	h.startWeb()
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
	h.addHook("required/note", "")

	h.cutPlanned("reconfigure", config, everyPoint, "apply")
	h.awaitReady()
	h.kubectl("--tls-server-name", "edge.example.com", "get", "secret", "kept")
	// The cut between the hook and its record makes it run again.
	h.equal("hooks", h.hooked(), "required/note=config-change required/note=config-change")

	h.cutPlanned("update", config+"labels: {site: north}", afterWrites, "apply")
	h.awaitReady()
	h.equal("the label", h.kubectl("get", "nodes", "-o", "jsonpath={..labels.site}"), "north")

	h.cutStarted("restart", "prepare-host", afterWrites, func() { h.Must("kubetend", "restart", "--no-wait") })
	h.awaitReady()
	h.equal("hooks", h.hooked(), "required/note=operator required/note=operator")
	h.awaitWeb()
}

func cutUpgrade(h host) {
	h.Must("kubetend", "up", "--bundle", oldBundle)
	h.startWeb()
	objects := h.objects()
	h.cutPlanned("upgrade", "version: v1.34.3\nartifacts: {bundle: "+nextBundle+"}", afterWrites, "apply")
	h.awaitStatus("the upgrade to end", func(s status) bool { return s.Ready && s.Upgrade.State == "upgraded" })
	h.awaitVersions("v1.34.3", newEtcd)
	h.equal("objects", h.objects(), objects)
	h.awaitWeb()
}

func cutRestore(h host) {
	objects, name := h.objects(), h.backUp()
	h.kubectl("delete", "service", "web")
	h.cutStarted("restore", "prepare-host", afterWrites, func() { h.Must("kubetend", "backup", "restore", name, "--yes", "--no-wait") })
	h.awaitReady()
	h.equal("objects", h.objects(), objects)
	h.awaitWeb()
}

func cutRepairs(h host) {
	h.WriteFile("/etc/resolv.conf", "nameserver 127.0.0.1\n", 0o644)
	h.Must("kubetend", "up", "--bundle", bundle)
	h.startWeb()
	objects, address := h.objects(), strings.Replace(h.Address, ".0.1", ".0.2", 1)
	for _, fault := range []func(){
		h.script("rm " + manifests + "/kube-scheduler.yaml; : >" + pki + "/apiserver.key; sync -f /"),
		func() { h.age(pki+"/apiserver.crt", h.authority(pki+"/ca"), 300*day, 65*day) },
		func() { h.SetAddress(address) },
		func() { h.WriteFile("/etc/resolv.conf", "nameserver 10.77.0.1\n", 0o644) },
	} {
		h.cutStarted("repair", "prepare-host", afterWrites, fault)
		h.awaitReady()
		h.wantFresh()
		h.awaitWeb()
	}
	h.awaitAddress(address)
	h.equal("objects", h.objects(), objects)
}

func cutK3sInit(h host) {
	k3s.useKubeconfig(h)
	h.cutPlanned("init", k3s.config(""), afterWrites, "up", "--bundle", k3s.bundle(k3s.new()))
	h.awaitReady()
	h.startWeb()
	h.awaitWeb()
}

// cutJoin and cutLeave run from the node that stays.
func (h host) cutJoin(joiner host, role, voters string) {
	joiner.cutPlanned("join", "join: {token: "+strings.TrimSpace(h.token(role))+"}", everyPoint, "up", "--bundle", bundle)
	joiner.awaitReady()
	h.awaitMembers(h.Name+" "+joiner.Name, voters)
	h.runOn(joiner.Name, "on-"+joiner.Name)
}

func (h host) cutLeave(leaver host) {
	leaver.cutPlanned("leave", "join: {standalone: true}", everyPoint, "apply")
	leaver.awaitReady()
	leaver.awaitMembers(leaver.Name, leaver.Name)
	h.awaitMembers(h.Name, h.Name)
}

func cutWorker(h host) {
	h.Must("kubetend", "up", "--bundle", bundle)
	h.cutJoin(h.n(2), "worker", h.Name)
	h.cutLeave(h.n(2))
	h.n(2).PowerCut()

	removed := h.n(3)
	h.want(removed.join(h.token("worker")), 0)
	removed.cutStarted("withdraw", "stop-kubelet", everyPoint, func() {
		removed.PowerCut()
		h.Must("kubetend", "member", "remove", removed.Name, "--yes")
		removed.Boot()
	})
	removed.awaitProblem("member-removed")
	h.want(removed.Run("pgrep", "-x", "kubelet"), 1)
	h.awaitMembers(h.Name, h.Name)
}

// twoClusters returns the objects of this node's cluster and of the next host's.
func (h host) twoClusters() (first, second string) {
	up := func(h host) func() labtest.Result {
		return func() labtest.Result { return h.Run("kubetend", "up", "--bundle", bundle) }
	}
	h.together(up(h), up(h.n(2)))
	h.n(2).kubectl("create", "secret", "generic", "its-own", "--from-literal", "a=b")
	return h.objects(), h.n(2).objects()
}

func cutVotersJoin(h host) {
	joiner := h.n(2)
	theirs, own := h.twoClusters()
	h.cutJoin(joiner, "control-plane", h.Name+" "+joiner.Name)
	joiner.Must("kubetend", "leave", "--yes")
	h.equal("the joiner's objects", joiner.objects(), own)
	h.equal("the cluster's objects", h.objects(), theirs)
}

func cutVotersLeave(h host) {
	leaver := h.n(2)
	theirs, own := h.twoClusters()
	h.want(leaver.withConfig("join: {token: "+strings.TrimSpace(h.token("control-plane"))+"}", "apply"), 0)
	h.runOn(leaver.Name, "on-"+leaver.Name)
	// kubelet does not sync this, so that an early cut leaves it empty.
	leaver.Must("sh", "-c", ": >/var/lib/kubelet/pki/kubelet.crt; sync -f /")
	h.cutLeave(leaver)
	h.equal("the leaver's objects", leaver.objects(), own)
	h.equal("the cluster's objects", h.objects(), theirs)
}

func cutReplacement(h host) {
	all := fmt.Sprint(h.Name, " ", h.n(2).Name, " ", h.n(3).Name)
	h.Must("kubetend", "up", "--bundle", bundle)
	token := h.token("control-plane")
	h.together(func() labtest.Result { return h.n(2).join(token) }, func() labtest.Result { return h.n(3).join(token) })
	h.awaitMembers(all, all)
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
	objects, member := h.objects(), h.memberID()

	h.cutStarted("repair", "prepare-host", afterWrites, h.script("rm -r "+h.d.etcd+"; sync -f /; pkill -KILL -x etcd"))
	h.awaitReady()
	h.awaitMembers(all, all)
	h.equal("objects", h.objects(), objects)
	if h.memberID() == member {
		h.t.Error("the member is still the old one")
	}
}

func cutRecovery(h host) {
	h.kubectl("create", "configmap", "last-words")
	objects := h.objects()
	h.n(2).PowerCut()
	h.n(3).PowerCut()
	h.awaitProblem("quorum-lost")
	// Up to the swap, every point counts. What follows is a start.
	choose := func(operation string, steps []string) []string {
		swap := slices.Index(steps, "swap-datastore") + 1
		return append(everyPoint(operation, steps[:swap]), afterWrites(operation, steps[swap:])...)
	}
	h.cutStarted("recover-quorum", "bring-up", choose, func() { h.Must("kubetend", "recover-quorum", "--yes", "--no-wait") })
	h.awaitStatus("the next epoch", func(s status) bool { return s.Ready && s.Cluster.Epoch == 1 })
	h.awaitMembers(h.Name, h.Name)
	h.equal("objects", h.objects(), objects)
}

func TestCrashPointDuringFirstBoot(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	h.Must("kubetend", "debug", "break", "set", "init/start-kubelet:after", "--crash")
	h.want(h.Run("kubetend", "debug", "break", "list"), 0, "init/start-kubelet:after (crash)")
	// The older version gets its first boot here.
	h.want(h.Run("kubetend", "up", "--bundle", oldBundle), 1, "the daemon went away")
	kubelet := h.sh("pgrep -x kubelet")
	h.awaitReady()
	h.equal("kubelet's process", h.sh("pgrep -x kubelet"), kubelet)
	h.equal("the version", h.node("{..kubeletVersion}"), "v1.33.4")
	h.startWeb()
	h.awaitWeb()
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 2, "v1.33.4", current)
}
