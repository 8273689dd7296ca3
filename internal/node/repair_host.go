package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of a host that has changed under its node.
const (
	CodeHostChanged  problem.Code = "host-changed"
	CodeCgroupDriver problem.Code = "cgroup-driver"
	CodeDiskFull     problem.Code = "disk-full"
	CodeIdlePolicies problem.Code = "network-policy-unenforced"
)

// fullDisk is less than etcd needs for its next log file.
const fullDisk = 64 << 20

// fit returns what the files take from the host. It needs the addresses.
func (w *work) fit() state.Fit {
	// What cannot be read has no link, and is on no disk.
	network, _ := host.ReadNetwork()
	holder, _ := network.Holder(w.site.Addresses[0])
	data, _ := host.DiskOf(w.driver.Store(w.site).Folder())
	own, _ := host.DiskOf(layout.StateDir)
	return state.Fit{CgroupDriver: w.site.Facts.CgroupDriver, ResolvConf: w.site.Facts.ResolvConf, Link: holder.Link, DataApart: data.Device != own.Device}
}

func (n *Node) findMisfit(ctx context.Context) error {
	was := n.store.Get().Fitted
	w, err := n.inspected(ctx)
	if err != nil || was.ResolvConf == "" {
		return err
	}
	// A runtime that is down is for its probe to name, and one that cannot work for the next check.
	if w.followRuntime(ctx) != nil {
		return nil //nolint:nilerr // See above.
	}
	var changes []string
	if now := w.site.Facts.CgroupDriver; now != was.CgroupDriver {
		changes = append(changes, fmt.Sprintf("the cgroup driver is %s, and kubelet has %s", now, was.CgroupDriver))
	}
	// A lease that is late or flaps does no harm until CoreDNS has to start.
	if now := w.site.Facts.ResolvConf; now != was.ResolvConf && (now != host.NoResolver || n.unwellFor() > 20*time.Second) {
		changes = append(changes, fmt.Sprintf("pods need the name servers in %s, and have those in %s", now, was.ResolvConf))
	}
	if changes == nil {
		return nil
	}
	return &problem.Problem{Code: CodeHostChanged, Severity: problem.Error, Message: strings.Join(changes, "; "), Remedy: "kubetend adapts the node by itself; or change the host back"}
}

func (n *Node) findUnusableRuntime(ctx context.Context) error {
	w, err := n.inspected(ctx)
	if err != nil {
		return err
	}
	if p, ok := errors.AsType[*problem.Problem](w.followRuntime(ctx)); ok && p.Code == CodeCgroupDriver {
		return p
	}
	return nil
}

// restartDNS is needed as a pod gets its resolv.conf once.
func (w *work) restartDNS(ctx context.Context, _ operation.Progress) error {
	return w.client.RemoveSystemPods(ctx, kube.CoreDNS+"-")
}

// recheckHost keeps the findings of the last preflight up to date.
func (n *Node) recheckHost(ctx context.Context) error {
	w, err := n.inspected(ctx)
	if err == nil && !n.unwell() {
		found := w.check(ctx, true, nil)
		// The check of the address knows better.
		n.note(aboutHost, slices.DeleteFunc(found, func(p problem.Problem) bool { return p.Code == host.CodeAddress }))
	}
	return err
}

func (n *Node) findFullDisk(context.Context) error {
	w := n.current()
	for _, path := range []string{layout.StateDir, layout.LogDir, filepath.Dir(layout.StateCopy), w.driver.Store(w.site).Folder()} {
		if disk, err := host.DiskOf(path); err != nil || disk.Free >= fullDisk {
			continue
		}
		return &problem.Problem{
			Code: CodeDiskFull, Severity: problem.Error, Message: "the disk for " + path + " is full", Evidence: fmt.Sprintf("Less than %d MiB are free.", fullDisk>>20),
			Remedy: "free some space; 'du -xhd2 /var' shows what uses it, and 'kubetend aside list' the old data that only you may delete",
		}
	}
	return nil
}

func (n *Node) podNet() (network podnet.Network) {
	n.locked(func() { network = n.pods })
	return network
}

func (n *Node) findLostRules(context.Context) error { return podnet.Check(n.podNet()) }

func (n *Node) restoreRules(ctx context.Context) (string, error) {
	if err := podnet.Ensure(n.podNet()); err != nil || podnet.HasProxyTable() {
		return "added them again", err
	}
	// kube-proxy would notice only at its next full sync, which may be an hour away.
	client, err := n.dial(n.store.Get().Node.Runtime)
	if err != nil {
		return "", err
	}
	return "added them again, and restarted kube-proxy for its own", client.RemoveSystemPods(ctx, kube.KubeProxy+"-")
}

func (n *Node) findIdlePolicies(ctx context.Context) error {
	w := n.current()
	if cfg := w.site.Config; cfg.Network.CNI != config.CNIBridge || !cfg.Role.Votes() || n.unwell() {
		return nil
	}
	api, err := w.api()
	if err != nil {
		return err
	}
	list, err := api.NetworkingV1().NetworkPolicies(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
	// An API that is down is for its probe to name.
	if err != nil || len(list.Items) == 0 {
		return nil //nolint:nilerr // See above.
	}
	return &problem.Problem{
		Code: CodeIdlePolicies, Severity: problem.Warning, Message: "the cluster has NetworkPolicies, and the bridge network enforces none",
		Evidence: "One is " + list.Items[0].Namespace + "/" + list.Items[0].Name + ".", Remedy: "run a controller that does, such as kube-network-policies, or delete them",
	}
}
