//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

const (
	// The default version comes with its own runtime. The older two use the host's.
	current    = release.NewestKubernetes
	bundle     = "/srv/bundles/default.tar"
	oldBundle  = "/srv/bundles/v1.33.4.tar"
	nextBundle = "/srv/bundles/v1.34.3.tar"

	busybox    = "lab.test/busybox:1"
	configFile = "/etc/kubetend/node.yaml"
	header     = "apiVersion: kubetend/v1\nkind: NodeConfig\n"
)

// waitTimeout bounds each wait. It is there to end a failing test, not to time one.
var waitTimeout = 3 * time.Minute

// pollInterval is how long a wait pauses.
var pollInterval = 250 * time.Millisecond

// host is a lab host with what scenarios often do on one.
type host struct {
	*labtest.Host
	t   *testing.T
	lab *labtest.Lab
	d   driver
	// base is how many of the lab's hosts come before those of this scenario.
	base int
}

func hostOf(t *testing.T, lab *labtest.Lab, n int) host {
	lab = lab.In(t)
	return host{Host: lab.Host(n), t: t, lab: lab, d: kubeadm}
}

// n returns another host of the same lab.
func (h host) n(number int) host {
	h.Host = h.lab.Host(h.base + number)
	return h
}

// story runs chapters from the first host, each building on the last, up to the
// first that fails.
func story(t *testing.T, lab *labtest.Lab, chapters ...chapter) {
	for _, c := range chapters {
		if !t.Run(c.name, func(t *testing.T) { c.run(hostOf(t, lab, 1)) }) {
			t.FailNow()
		}
	}
}

type chapter struct {
	name string
	run  func(host)
}

// shell returns a command that fails if any command of the script does, also within a pipeline.
func shell(script string) []string {
	return []string{"bash", "--norc", "+B", "-o", "pipefail", "-O", "inherit_errexit", "-ec", script}
}

// sh returns the output of a script that has to succeed.
func (h host) sh(script string) string {
	h.t.Helper()
	return strings.TrimSpace(h.Must(shell(script)...))
}

// grep returns the lines that match in the output of a script that has to succeed.
func (h host) grep(pattern, script string) string {
	h.t.Helper()
	matcher := regexp.MustCompile(pattern)
	lines := strings.Split(h.sh(script), "\n")
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return !matcher.MatchString(line) }), "\n")
}

// pgrep returns "" if no process matches, and fails the test if pgrep cannot tell.
func (h host) pgrep(args ...string) string {
	h.t.Helper()
	r := h.Run(append([]string{"pgrep"}, args...)...)
	if r.Code != 1 {
		h.want(r, 0)
	}
	return strings.TrimSpace(r.Stdout)
}

// existing returns the paths that exist among those that the shell patterns name.
func (h host) existing(patterns string) string {
	h.t.Helper()
	return h.sh(`for path in ` + patterns + `; do if [ -e "$path" ] || [ -L "$path" ]; then echo "$path"; fi; done`)
}

func (h host) kubectl(args ...string) string {
	h.t.Helper()
	return strings.TrimSpace(h.Must(append([]string{"kubectl"}, args...)...))
}

// eventually waits until check returns nil.
func (h host) eventually(what string, check func() error) {
	h.t.Helper()
	h.within(waitTimeout, what, check)
}

func (h host) within(timeout time.Duration, what string, check func() error) {
	h.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("waited %s for %s: %v\n%s", timeout, what, err, h.Run("kubetend", "status"))
		}
	}
}

// await waits until a command succeeds and prints want, among other things.
func (h host) await(want string, args ...string) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("%q from %q", want, args), func() error {
		if r := h.Run(args...); r.Code != 0 || !strings.Contains(r.Stdout, want) {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}

// awaitWithout waits until a command succeeds and does not print the text.
func (h host) awaitWithout(text string, args ...string) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("no %q from %q", text, args), func() error {
		if r := h.Run(args...); r.Code != 0 || strings.Contains(r.Stdout, text) {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}

// want checks a command's exit status and that its output has each text.
func (h host) want(r labtest.Result, code int, texts ...string) {
	h.t.Helper()
	for _, text := range append(texts, "") {
		if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
			h.t.Fatalf("want exit status %d and %q, got %s", code, text, r)
		}
	}
}

func (h host) empty(what, got string) {
	h.t.Helper()
	if got != "" {
		h.t.Fatalf("%s: want nothing, got: %s", what, got)
	}
}

// equal refuses an empty want, since two lookups that both found nothing prove nothing.
func (h host) equal(what, got, want string) {
	h.t.Helper()
	if strings.TrimSpace(want) == "" {
		h.t.Fatalf("%s: there is nothing to compare %q with", what, got)
	}
	if got != want {
		h.t.Fatalf("%s:\n got: %s\nwant: %s", what, got, want)
	}
}

// The JSON below is spelled out rather than imported, so that a change to the
// public surface fails here.

type status struct {
	State, Version, Name, Address string
	Role, Intent                  string
	Ready                         bool
	Upgrade                       struct{ From, To, State, Detail string }
	Cluster                       memberStatus
	Operation                     struct{ Name, Step, Held string }
	Problems                      []struct{ Code, Severity, Message, Evidence, Remedy string }
	Children                      []struct {
		Name string
		PID  int
	}
	Daemon struct{ PID int }
}

type memberStatus struct {
	ID                                 string
	Epoch, Voters, VotersUp, Tolerates int
	Members                            []struct{ Name, Role, Datastore string }
}

func decode[T any](h host, r labtest.Result) (value T) {
	h.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		h.t.Fatalf("%v in %s", err, r)
	}
	return value
}

func (h host) status() status {
	h.t.Helper()
	return decode[status](h, h.Run("kubetend", "status", "-o", "json"))
}

// codes leaves out the warnings of old releases, which come with the date.
func (s status) codes() []string {
	var codes []string
	for _, p := range s.Problems {
		if p.Code != "kubernetes-end-of-life" && p.Code != "host-runtime-outdated" {
			codes = append(codes, p.Code)
		}
	}
	return codes
}

func (s status) pid(child string) int {
	for _, c := range s.Children {
		if c.Name == child {
			return c.PID
		}
	}
	return 0
}

// children lists the children's names and processes, and is empty if there are none.
func (s status) children() string {
	return strings.Trim(fmt.Sprint(s.Children), "[]")
}

// childPID returns the process of a child that has to be running.
func (h host) childPID(name string) int {
	h.t.Helper()
	pid := h.status().pid(name)
	if pid == 0 {
		h.t.Fatalf("%s is not running", name)
	}
	return pid
}

// clusterID returns the ID of a cluster that the node has to be in.
func (h host) clusterID() string {
	h.t.Helper()
	id := h.status().Cluster.ID
	if id == "" {
		h.t.Fatal("the status names no cluster")
	}
	return id
}

func (h host) awaitStatus(what string, holds func(status) bool) (s status) {
	h.t.Helper()
	h.eventually(what, func() error {
		// An error in JSON decodes to an empty status, which would pass for one without problems.
		if s = h.status(); s.State == "" && s.Problems == nil || !holds(s) {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
	return s
}

func (h host) awaitProblem(code string) status {
	h.t.Helper()
	return h.awaitStatus("the problem "+code, func(s status) bool { return slices.Contains(s.codes(), code) })
}

func (h host) awaitReady() {
	h.t.Helper()
	h.Must("kubetend", "wait", "--timeout", waitTimeout.String())
}

// changed runs a kubetend command that must succeed, and returns its "changed".
func (h host) changed(args ...string) bool {
	h.t.Helper()
	r := h.Run(append([]string{"kubetend", "-o", "json"}, args...)...)
	h.want(r, 0)
	return decode[struct{ Changed bool }](h, r).Changed
}

// withConfig runs a kubetend command with a config on its standard input.
func (h host) withConfig(config string, args ...string) labtest.Result {
	h.t.Helper()
	return h.Input(header+config, append([]string{"kubetend", "-f", "-"}, args...)...)
}

func (h host) apply(config string) {
	h.t.Helper()
	h.want(h.withConfig(config, "apply"), 0)
}

func (h host) reboot() {
	h.t.Helper()
	h.PowerCut()
	h.Boot()
}

func (h host) signal(name string, pid int) {
	h.t.Helper()
	if pid <= 1 {
		h.t.Fatalf("no process to send %s to", name)
	}
	h.sh(fmt.Sprintf("kill -%s %d", name, pid))
}

// containers identifies the processes of all running containers, of which there must be some.
func (h host) containers() string {
	h.t.Helper()
	return h.sh("ctr -n k8s.io tasks list | grep RUNNING | sort")
}

// addHook installs a hook that notes its name and reason, and then runs script.
func (h host) addHook(name, script string) {
	h.t.Helper()
	h.WriteFile("/etc/kubetend/hooks.d/"+name, "#!/bin/sh\necho "+name+"=$KUBETEND_REASON >>/var/log/hooked\nsync /var/log/hooked\n"+script+"\n", 0o755)
}

// hooked returns the hooks that have run since it was last called.
func (h host) hooked() string {
	h.t.Helper()
	return strings.Join(strings.Fields(h.sh("touch /var/log/hooked; cat /var/log/hooked; : >/var/log/hooked; sync /var/log/hooked")), " ")
}

// startWeb runs a web server behind a Service, and a pod to call it from.
func (h host) startWeb() {
	h.t.Helper()
	h.kubectl("create", "deployment", "web", "--image", busybox, "--", "sh", "-c", "echo greetings >/tmp/index.html; exec httpd -f -p 8080 -h /tmp")
	h.kubectl("expose", "deployment", "web", "--port", "80", "--target-port", "8080")
	h.kubectl("create", "deployment", "client", "--image", busybox, "--", "sleep", "86400")
	h.kubectl("wait", "--for=condition=Available", "deployment/web", "deployment/client", "--timeout", waitTimeout.String())
}

// awaitWeb checks that a pod resolves the Service by name and reaches it.
func (h host) awaitWeb() {
	h.t.Helper()
	h.await("greetings", "kubectl", "exec", "deployment/client", "--", "timeout", "5", "wget", "-qO-", "http://web.default.svc.cluster.local")
}
