// Package preflight checks that a host can be a node. The same checks run for
// 'up', at every boot and for 'doctor'. They change nothing.
package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	hostTimeout    = 5 * time.Second
	runtimeTimeout = 15 * time.Second
	imagesTimeout  = time.Minute
)

// Input is what the checks are told about the node.
type Input struct {
	Config config.Config
	Facts  host.Facts
	// Address and AddressErr are what [host.Address] returned.
	Address    netip.Addr
	AddressErr error
	// Ports must be free. Leave out those of the node's own running components.
	Ports []distro.Port
	// Open are the ports that other nodes have to reach, such as 6443/tcp.
	Open []string
	// Folders are where the runtime and the datastore keep their data.
	Folders []string
	// StaticPods are the manifests found on a host that is about to join.
	StaticPods distro.StaticPods
	// Prepared says that [host.Prepare] has run. Until then, the checks do not report what it would fix.
	Prepared bool
	// Founded says that the node has data. A host that is merely unsuitable then
	// gets a warning, so that a working node can always boot.
	Founded bool
	// Adopting says that the running kubelet is about to be taken over.
	Adopting bool
	// Runtime and Images are the checks of those names. Nil skips one.
	Runtime, Images func(context.Context) error
}

// check is one named test. Its name is the code of its findings.
type check struct {
	name    problem.Code
	timeout time.Duration
	// run returns an error if it could not perform the check.
	run func(node, context.Context) (problem.List, error)
}

func checks() []check {
	return []check{
		{"root", hostTimeout, node.checkRoot},
		{"kernel", hostTimeout, node.checkKernel},
		{"cgroups", hostTimeout, node.checkCgroups},
		{"cpu", hostTimeout, node.checkCPU},
		{"memory", hostTimeout, node.checkMemory},
		{"disk", hostTimeout, node.checkDisk},
		{"noexec", hostTimeout, node.checkExec},
		{"swap", hostTimeout, node.checkSwap},
		{"overlayfs", hostTimeout, node.checkOverlay},
		{"programs", hostTimeout, node.checkPrograms},
		{"libc", hostTimeout, node.checkLibc},
		{"clock", hostTimeout, node.checkClock},
		{host.CodeNodeName, hostTimeout, node.checkName},
		{host.CodeAddress, hostTimeout, node.checkAddress},
		{"forwarding", hostTimeout, node.checkForwarding},
		{"bridge-netfilter", hostTimeout, node.checkBridgeNetfilter},
		{"packet-filter", hostTimeout, node.checkPacketFilter},
		{"firewall", hostTimeout, node.checkFirewall},
		{"selinux", hostTimeout, node.checkSELinux},
		{"network-manager", hostTimeout, node.checkNetworkManager},
		{"network-overlap", hostTimeout, node.checkOverlap},
		{"service-route", hostTimeout, node.checkServiceRoute},
		{"resolver", hostTimeout, node.checkResolver},
		{"ports", hostTimeout, node.checkPorts},
		{"other-kubelet", hostTimeout, node.checkOtherKubelet},
		{"static-pods", hostTimeout, node.checkStaticPods},
		{"control-plane-manifests", hostTimeout, node.checkLeftoverManifests},
		{"version", hostTimeout, node.checkVersion},
		{"addons", hostTimeout, node.checkAddons},
		{"runtime", runtimeTimeout, node.checkRuntime},
		{"images", imagesTimeout, node.checkImages},
	}
}

// Names lists the checks, in the order of their findings.
func Names() []string {
	var names []string
	for _, c := range checks() {
		names = append(names, string(c.name))
	}
	return names
}

// Run runs the checks for the node's role in parallel, and returns all their findings.
func Run(ctx context.Context, in Input) problem.List {
	return node{in, thisMachine()}.run(ctx, checks())
}

// node is what a check looks at.
type node struct {
	Input
	machine
}

func (n node) run(ctx context.Context, all []check) problem.List {
	findings := make([]problem.List, len(all))
	var wg sync.WaitGroup
	for i, c := range all {
		wg.Go(func() { findings[i] = n.label(c.name, n.runOne(ctx, c)) })
	}
	wg.Wait()
	return slices.Concat(findings...)
}

// runOne abandons a check that ignores its deadline, such as one blocked on a dead
// disk. A check that cannot finish proves no fault, so it yields only a warning.
func (n node) runOne(ctx context.Context, c check) problem.List {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer within %s", c.timeout))
	defer cancel()
	unfinished := func(err error) problem.List {
		return warning(fmt.Sprintf("the check %s could not finish", c.name), err.Error(), "Run it again as root: kubetend doctor")
	}
	done := make(chan problem.List, 1)
	go func() {
		findings, err := n.try(ctx, c)
		if err != nil {
			findings = slices.Concat(findings, unfinished(err))
		}
		done <- findings
	}()
	// The extra second lets a check that honours the deadline say what it was waiting for.
	select {
	case findings := <-done:
		return findings
	case <-time.After(c.timeout + time.Second):
		return unfinished(context.Cause(ctx))
	}
}

func (n node) try(ctx context.Context, c check) (_ problem.List, err error) {
	defer problem.Recover(&err)
	return c.run(n, ctx)
}

// label gives findings their check's code, and applies its waiver.
func (n node) label(name problem.Code, findings problem.List) problem.List {
	findings = slices.Clone(findings)
	for i := range findings {
		f := &findings[i]
		f.Code = name
		if f.Severity == problem.Error && slices.Contains(n.Config.Preflight.Waive, string(name)) {
			f.Severity = problem.Warning
			f.Message += " (waived in preflight.waive)"
		}
	}
	return findings
}

func (n node) checkRuntime(ctx context.Context) (problem.List, error) {
	return delegate(ctx, n.Runtime, "Start the container runtime, or correct runtime.endpoint."), nil
}

func (n node) checkImages(ctx context.Context) (problem.List, error) {
	return delegate(ctx, n.Images, "Give the node access to the registry, or a bundle: kubetend up --bundle FILE"), nil
}

func delegate(ctx context.Context, run func(context.Context) error, remedy string) problem.List {
	if run == nil {
		return nil
	}
	return findingsOf(run(ctx), remedy)
}

func findingsOf(err error, remedy string) problem.List {
	if err == nil {
		return nil
	}
	return problem.From(err, "", remedy)
}

func failure(message, evidence, remedy string) problem.List {
	return problem.List{{Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy}}
}

func warning(message, evidence, remedy string) problem.List {
	return problem.List{{Severity: problem.Warning, Message: message, Evidence: evidence, Remedy: remedy}}
}

// unsuitable is a failure on a new node and a warning on one that has data.
func (n node) unsuitable(message, evidence, remedy string) problem.List {
	if n.Founded {
		return warning(message, evidence, remedy)
	}
	return failure(message, evidence, remedy)
}
