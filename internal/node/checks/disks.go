package checks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
)

// The problems of a disk that is filling up.
const (
	CodeDiskFull problem.Code = "disk-full"
	CodeDiskLow  problem.Code = "disk-low"
)

// fullDisk is less than etcd needs for its next log file.
const fullDisk = 64 << 20

func (c *checker) diskChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: "disk", Every: 10 * time.Second, Detect: func(ctx context.Context) error { return cmp.Or(c.findFullDisk(ctx), c.findLowDisk()) }},
		{Name: "read-only", Every: 10 * time.Second, Budget: 20, Detect: c.findWrongCordon, Repair: c.followDisk},
	}
}

func (c *checker) ownFolders() []string {
	m := c.Current()
	return []string{layout.StateDir, layout.LogDir, layout.KubeletDir, m.Driver.Store(m.Node).Folder()}
}

func (c *checker) findFullDisk(context.Context) error {
	for _, path := range c.ownFolders() {
		switch disk, err := c.Storage.DiskOf(path); {
		case err != nil:
		case disk.ReadOnly:
			return member.ReadOnly(path)
		case disk.Free < fullDisk:
			return &problem.Problem{
				Code: CodeDiskFull, Severity: problem.Error, Message: "the disk for " + path + " is full", Evidence: fmt.Sprintf("Less than %d MiB are free.", fullDisk>>20),
				Remedy: freeSpace,
			}
		}
	}
	return nil
}

const freeSpace = "free some space; 'du -xhd2 /var' shows what uses it, and 'kubetend aside list' the old data that only you may delete"

// findLowDisk warns well before kubelet evicts pods.
func (c *checker) findLowDisk() error {
	for _, path := range c.Current().PodFolders() {
		disk, err := c.Storage.DiskOf(path)
		warnAt := 3 * distro.DiskThreshold(disk.Size)
		// kubelet's own thresholds are shares of the disk, and reach 15%. Most operators' are no higher.
		if st := c.Store.Get(); !st.Reserves || distro.SetsThresholds(st.Node.Config) {
			warnAt = disk.Size / 5
		}
		if err == nil && disk.Free < warnAt {
			return &problem.Problem{
				Code: CodeDiskLow, Severity: problem.Warning, Message: "the disk for " + path + " is nearly full, and kubelet evicts pods if it fills further",
				Evidence: fmt.Sprintf("Less than %d MiB of %d are free.", warnAt>>20, disk.Size>>20), Remedy: freeSpace,
			}
		}
	}
	return nil
}

// findWrongCordon finds a node that attracts pods which it cannot start, or that has been cordoned for that and now could.
func (c *checker) findWrongCordon(context.Context) error {
	m := c.Current()
	switch own, found := m.OwnNode(); {
	case !found:
	case !own.Cordoned && m.Node.Cluster.Others:
		return m.CheckWritable()
	case own.ReadOnly && m.CheckWritable() == nil:
		return &problem.Problem{
			Code: member.CodeReadOnly, Severity: problem.Warning, Message: "the disk can be written again, and the node is still cordoned",
			Remedy: "run 'kubectl uncordon " + own.Name + "'",
		}
	}
	return nil
}

func (c *checker) followDisk(ctx context.Context) (string, error) {
	m := c.Current()
	api, err := m.AnyAPI(ctx)
	if err != nil {
		return "", err
	}
	if m.CheckWritable() == nil {
		return "lifted the cordon", cluster.CordonReadOnly(ctx, api, m.Node.Config.Name, false)
	}
	return "cordoned the node, so that new pods go to others", cluster.CordonReadOnly(ctx, api, m.Node.Config.Name, true)
}
