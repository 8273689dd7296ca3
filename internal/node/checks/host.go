package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/status"
)

// The problems of a host that has changed since the node was set up.
const (
	CodeHostChanged  problem.Code = "host-changed"
	CodeSysctls      problem.Code = "sysctls-changed"
	CodeLimit        problem.Code = "kernel-limit"
	CodeIdlePolicies problem.Code = "network-policy-unenforced"
)

func (c *checker) hostChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: repair.HostFit, Every: 30 * time.Second, Grace: 5 * time.Second, Budget: 10, Detect: c.findChangedHost, Repair: c.byOperation(repair.HostFit, "rendered the node's files for the host as it is")},
		{Name: "runtime", Every: 30 * time.Second, Detect: c.findUnusableRuntime},
		{Name: "sysctls", Every: 10 * time.Second, Grace: 2 * time.Second, Budget: 20, Detect: c.findChangedSysctls, Repair: c.restoreSysctls},
		{Name: "limits", Every: time.Minute, Unhurried: true, Detect: c.findNearLimits},
		{Name: "clock", Every: 10 * time.Second, Detect: func(context.Context) error { return c.Clock.Check() }},
		{Name: "host", Every: 30 * time.Second, Unhurried: true, Detect: c.recheckHost},
	}
}

func (c *checker) findChangedHost(ctx context.Context) error {
	was := c.Store.Get().HostSettings
	m, err := c.Inspected(ctx)
	if err != nil || was.ResolvConf == "" {
		return err
	}
	// The runtime's probe reports a runtime that is down, and findUnusableRuntime reports one that cannot work.
	if m.FollowRuntime(ctx) != nil {
		return nil //nolint:nilerr // See above.
	}
	var changes []string
	if now := m.Node.Facts.CgroupDriver; now != was.CgroupDriver {
		changes = append(changes, fmt.Sprintf("the cgroup driver is %s, and kubelet has %s", now, was.CgroupDriver))
	}
	// A late or flapping DHCP lease does no harm until CoreDNS has to start.
	if now := m.Node.Facts.ResolvConf; now != was.ResolvConf && (now != host.NoResolver || c.Status.UnwellFor() > 20*time.Second) {
		changes = append(changes, fmt.Sprintf("pods need the name servers in %s, and have those in %s", now, was.ResolvConf))
	}
	if changes == nil {
		return nil
	}
	return &problem.Problem{Code: CodeHostChanged, Severity: problem.Error, Message: strings.Join(changes, "; "), Remedy: "kubetend adapts the node by itself; or change the host back"}
}

func (c *checker) findUnusableRuntime(ctx context.Context) error {
	m, err := c.Inspected(ctx)
	if err != nil {
		return err
	}
	if p, ok := errors.AsType[*problem.Problem](m.FollowRuntime(ctx)); ok && p.Code == member.CodeCgroupDriver {
		return p
	}
	return nil
}

// recheckHost keeps the findings of the last preflight up to date.
func (c *checker) recheckHost(ctx context.Context) error {
	m, err := c.Inspected(ctx)
	if err == nil && !c.Status.Unwell() {
		found := m.Check(ctx, member.Preflight{Prepared: true})
		// The address check reports address problems more accurately.
		c.Status.Note(status.AboutHost, slices.DeleteFunc(found, func(p problem.Problem) bool { return p.Code == host.CodeAddress }))
	}
	return err
}

func (c *checker) findChangedSysctls(context.Context) error {
	changed := c.Host.ChangedSysctls(c.Store.Get().Node.Config)
	if changed == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeSysctls, Severity: problem.Error, Message: "settings of the kernel that the node needs have been changed: " + strings.Join(changed, ", "),
		Remedy: "kubetend sets them again by itself; take them out of /etc/sysctl.conf and /etc/sysctl.d, or give your values in host.sysctls",
	}
}

func (c *checker) restoreSysctls(ctx context.Context) (string, error) {
	return "set them again", c.Host.Prepare(ctx, c.Store.Get().Node.Config)
}

func (c *checker) findNearLimits(context.Context) error {
	var found problem.List
	for _, use := range c.Host.Limits() {
		if use.Used >= use.Limit-use.Limit/10 {
			found = append(found, problem.Problem{
				Code: CodeLimit, Severity: problem.Warning, Message: "the kernel's limit " + use.Sysctl + " is nearly used up",
				Evidence: fmt.Sprintf("%d of %d are in use.", use.Used, use.Limit), Remedy: "end what uses them, or raise the limit in host.sysctls",
			})
		}
	}
	if found == nil {
		return nil
	}
	return found
}
