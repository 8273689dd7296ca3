//go:build lab && e2e

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// sweep cuts the power before and after each step of an operation.
func (h host) sweep(operation string, steps []string, begin func()) {
	h.t.Helper()
	var points []string
	for _, step := range steps {
		points = append(points, operation+"/"+step, operation+"/"+step+":after")
	}
	h.cutAt(points, begin)
}

// sweepWrites is a shorter sweep for a long operation. It cuts the power after
// each step but those that only look, where the disk is as after the step before.
func (h host) sweepWrites(operation string, steps []string, begin func()) {
	h.t.Helper()
	onlyLooks := regexp.MustCompile(`(^|:)(prepare-host|preflight|render|verify-files|check-membership|keep-runtime|wait-[a-z]+)$`)
	// These stages bring no program, so those steps find their work done.
	repeats := regexp.MustCompile(`^(datastore|control-plane|addons):(fetch-artifacts|install-tools|start-runtime|load-images|pod-network)$`)
	var points []string
	for _, step := range steps {
		if !onlyLooks.MatchString(step) && !repeats.MatchString(step) {
			points = append(points, operation+"/"+step+":after")
		}
	}
	h.cutAt(points, begin)
}

// cutAt starts an operation with begin. After each cut, the node has to reach
// the next point by itself.
func (h host) cutAt(points []string, begin func()) {
	h.t.Helper()
	if len(points) < 5 {
		h.t.Fatalf("there are only the points %q", points)
	}
	for _, point := range points {
		h.Must("kubetend", "debug", "break", "set", point)
	}
	begin()
	for _, point := range points {
		h.awaitStatus("a hold at "+point, func(s status) bool { return s.Operation.Held == point })
		h.t.Log("cutting the power at", point)
		h.reboot()
		h.Must("kubetend", "debug", "break", "clear", point)
	}
}

// planned takes the steps from the product, so that new ones are covered too.
func (h host) planned(config, operation string) []string {
	h.t.Helper()
	plan := decode[struct {
		Operation string
		Steps     []string
	}](h, h.withConfig(config, "plan", "-o", "json"))
	h.equal("the planned operation", plan.Operation, operation)
	return plan.Steps
}

// runningSteps is for an operation that shows its steps only by starting.
func (h host) runningSteps() []string {
	h.t.Helper()
	return decode[struct{ Steps []string }](h, h.Run("sh", "-c", "kubetend events -o json | grep operation-started | tail -1")).Steps
}

func TestPowerCutAtEachStep(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"init", func(h host) {
			h.sweep("init", h.planned("", "init"), func() { h.Must("kubetend", "up", "--bundle", bundle, "--no-wait") })
			h.awaitReady()
			h.startWeb()
			h.awaitWeb()
		}},
		chapter{"reconfigure", func(h host) {
			const config = "api: {extraSANs: [edge.example.com]}\nsecrets: {encryptAtRest: true}\n"
			h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
			h.addHook("required/note", "")
			h.sweep("reconfigure", h.planned(config, "reconfigure"), func() { h.want(h.withConfig(config, "apply", "--no-wait"), 0) })
			h.awaitReady()
			h.kubectl("--tls-server-name", "edge.example.com", "get", "secret", "kept")
			// The cut between the hook and its record makes it run again.
			h.equal("hooks", h.hooked(), "required/note=config-change required/note=config-change")
			h.awaitWeb()
		}},
		chapter{"reset", func(h host) {
			h.Must("kubetend", "debug", "break", "set", "reset/stop-kubelet")
			h.Must("kubetend", "reset", "--yes", "--no-wait")
			h.awaitStatus("the reset to start", func(s status) bool { return s.Operation.Held != "" })
			steps := h.runningSteps()
			h.Must("kubetend", "debug", "break", "set", "reset/stop-kubelet:after")
			h.Must("kubetend", "debug", "break", "clear", "reset/stop-kubelet")
			h.awaitStatus("the reset to be in the journal", func(s status) bool { return s.Operation.Held == "reset/stop-kubelet:after" })

			// The last step removes the breakpoints themselves.
			h.sweep("reset", steps[1:len(steps)-1], func() {
				h.reboot()
				h.Must("kubetend", "debug", "break", "clear", "reset/stop-kubelet:after")
			})
			h.await("gone", "sh", "-c", "test ! -e /var/lib/kubetend && ! pgrep kubetend && echo gone")
			h.reboot()
			h.wantGone()
			h.sh("test -s /var/lib/kubetend-aside/*-reset/var/lib/etcd/member/snap/db")
		}},
	)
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
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 2, "v1.33.4", "v1.34.3")
}

func TestPowerCutDuringJoinAndLeave(t *testing.T) {
	const standalone = "join: {standalone: true}"
	joinAndLeave := func(h, joiner host, role, voters string) {
		config := "join: {token: " + strings.TrimSpace(h.token(role)) + "}"
		joiner.sweep("join", joiner.planned(config, "join"), func() { h.want(joiner.withConfig(config, "up", "--bundle", bundle, "--no-wait"), 0) })
		joiner.awaitReady()
		h.awaitMembers("n1 "+joiner.Name, voters)
		h.runOn(joiner.Name, "on-"+joiner.Name)

		joiner.sweep("leave", joiner.planned(standalone, "leave"), func() { h.want(joiner.withConfig(standalone, "apply", "--no-wait"), 0) })
		joiner.awaitReady()
		joiner.awaitMembers(joiner.Name, joiner.Name)
		h.awaitMembers("n1", "n1")
	}
	story(t, labtest.Start(t, 3),
		chapter{"a worker", func(h host) {
			h.Must("kubetend", "up", "--bundle", bundle)
			joinAndLeave(h, h.n(3), "worker", "n1")
			h.n(3).PowerCut()
		}},
		chapter{"a control plane that has a cluster of its own", func(h host) {
			n2 := h.n(2)
			n2.Must("kubetend", "up", "--bundle", bundle)
			n2.kubectl("create", "secret", "generic", "of-n2", "--from-literal", "a=b")
			own, theirs := n2.objects(), h.objects()
			joinAndLeave(h, n2, "control-plane", "n1 n2")
			h.equal("n2's objects", n2.objects(), own)
			h.equal("n1's objects", h.objects(), theirs)
		}},
	)
}
