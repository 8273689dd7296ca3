package checks

import (
	"context"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/system"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
)

// CodeObjectsMissing is the problem of objects that kubetend or the distribution has published, and that have been deleted.
const CodeObjectsMissing problem.Code = "objects-missing"

func (c *checker) objectChecks() []upkeep.Check {
	objects := &objectWatch{checker: c}
	return []upkeep.Check{{Name: "objects", Every: 5 * time.Second, Grace: 3 * time.Second, Budget: 20, Detect: objects.find, Repair: objects.repair}}
}

// compareObjectsEvery is how often a node that works compares the cluster's objects with its copies.
const compareObjectsEvery = 30 * time.Second

// objectWatch is the check of the cluster's own objects.
type objectWatch struct {
	*checker
	copies   *system.Copies
	compared time.Time
	missing  []system.Key
}

func (o *objectWatch) find(ctx context.Context) error {
	m := o.Current()
	if !m.Node.Config.Role.Votes() {
		return nil
	}
	if o.copies == nil || o.copies.Cluster() != m.Node.Cluster.ID {
		o.copies, o.missing = system.Open(o.Disk, m.Node.Cluster.ID), nil
	}
	if o.missing == nil && !o.Status.Suspect() && time.Since(o.compared) < compareObjectsEvery {
		return nil
	}
	api, err := m.API()
	if err != nil {
		return nil //nolint:nilerr // The API's probe reports it.
	}
	services := m.Driver.Services(ctx, m.Node, o.Kube)
	o.missing, err = o.copies.Update(ctx, api, func(key system.Key) bool { return key.IsDNS() && services.NoDNS || key.IsProxy() && services.NoProxy })
	if err == nil && o.Status.BroughtUp() {
		o.compared = time.Now()
	}
	if o.missing == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeObjectsMissing, Severity: problem.Error, Message: fmt.Sprint("objects that the cluster needs have been deleted: ", o.missing),
		Remedy: "kubetend puts them back by itself; to replace CoreDNS or kube-proxy on purpose, turn it off in the config",
	}
}

func (o *objectWatch) repair(ctx context.Context) (string, error) {
	m := o.Current()
	api, err := m.API()
	if err != nil {
		return "", err
	}
	// Another control plane may be turning CoreDNS or kube-proxy off, or have done so.
	record, err := cluster.Read(ctx, api)
	if err == nil && record.Lock.Holder != "" && record.Lock.For == string(lifecycle.DoReconfigure) {
		return "", upkeep.HeldError(record.Lock.Holder + " is changing the cluster's settings")
	} else if err == nil && !record.Shared.Equal(m.Node.Config.Shared()) {
		return "", upkeep.HeldError("the node has yet to take the cluster's new settings")
	}
	return "created them again from this node's copies", o.copies.Restore(ctx, api, o.missing)
}
