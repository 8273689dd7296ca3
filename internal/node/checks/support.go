package checks

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// This file warns of releases that get no more upstream fixes, and that kubetend does not replace by itself.

// The problems of old releases.
const (
	CodeKubernetesEnded problem.Code = "kubernetes-end-of-life"
	CodeHostRuntimeOld  problem.Code = "host-runtime-outdated"
)

func (c *checker) supportChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: "host-runtime", Every: time.Minute, Unhurried: true, Detect: c.findOldHostRuntime},
	}
}

// KubernetesSupport warns if the node's Kubernetes release has reached its end of life.
func KubernetesSupport(st state.State, now time.Time) problem.List {
	version := st.Node.Config.Version
	day, ended := release.KubernetesEnded(version, now)
	// EVE's image decides on the version.
	if !ended || st.Node.Stage != state.Member || st.Node.Config.EVE.Enabled {
		return nil
	}
	p := problem.Problem{Code: CodeKubernetesEnded, Message: fmt.Sprintf("the support of Kubernetes %s ended on %s, so it gets no more security fixes", release.Minor(version), day)}
	switch next := release.NextMinor(version); {
	case st.Node.Config.Distribution == config.K3s:
		p.Remedy = "run 'kubetend upgrade VERSION' with a release of k3s " + next
	case release.Tested(next) == "":
		p.Remedy = "install a newer kubetend, and run 'kubetend upgrade VERSION' with a release of " + next
	default:
		p.Remedy = fmt.Sprintf("the next step is %s; 'kubetend upgrade %s' takes every step up to that release", release.Tested(next), release.NewestKubernetes)
	}
	return problem.List{p}
}

// findOldHostRuntime looks at a containerd, a runc and CNI plugins that the host has installed.
func (c *checker) findOldHostRuntime(ctx context.Context) error {
	node := c.Store.Get().Node
	if node.Runtime.Embedded() || node.Config.EVE.Enabled {
		return nil
	}
	var faults []string
	if node.Runtime.Kind == config.Containerd && !cri.Runtime(node.Runtime).NeedsPrograms() {
		client, err := c.Dial(node.Runtime)
		if err != nil {
			return err
		}
		// The runtime's probe reports a runtime that is down.
		containerd, _ := client.Version(ctx)
		faults = oldRuntime(node.Config.Version, containerd, c.Programs.Version(ctx, "runc"), time.Now())
	}
	if portmap := c.PodNetwork.CapturingPortmap(ctx); portmap != "" {
		faults = append(faults, "With portmap "+portmap+" in "+podnet.BinDir+", a pod's hostPort captures other pods' traffic.")
	}
	if faults == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeHostRuntimeOld, Severity: problem.Warning, Message: "the host's own container runtime is out of date", Evidence: strings.Join(faults, "\n"),
		Remedy: fmt.Sprintf("install containerd %s, runc %s and CNI plugins %s or later, unless the host's distribution still patches its packages",
			release.Minor(release.Containerd), release.Minor(release.Runc), release.Minor(release.CNIPlugins)),
	}
}

// oldRuntime lists what is out of date in a runtime. It skips unknown versions.
func oldRuntime(kubernetes, containerd, runc string, now time.Time) (faults []string) {
	if day, ended := release.ContainerdEnded(containerd, now); ended {
		faults = append(faults, fmt.Sprintf("The support of containerd %s ended on %s.", containerd, day))
	}
	if least := release.ContainerdFor(kubernetes); containerd != "" && release.Older(containerd, least) {
		faults = append(faults, fmt.Sprintf("For Kubernetes %s, the makers of containerd list %s or later.", release.Minor(kubernetes), release.Minor(least)))
	}
	if runc != "" && release.RuncEnded(runc) {
		faults = append(faults, "The support of runc "+runc+" has ended.")
	}
	return faults
}
