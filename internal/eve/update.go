package eve

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

// kubeVersion is EVE's number for the last set of components that kube-init shipped.
const kubeVersion = 3

func (s *Source) reportUpdate(p *pubsub.Publisher, n *node.Node) error {
	r, _ := s.current()
	if next, known := updateOf(r.Version, n.Store.Get(), n.Addons.Statuses()); known {
		return publishUpdate(p, r.Name, next)
	}
	return nil
}

// publishUpdate publishes the status, unless the current record says the same, whoever published it.
func publishUpdate(p *pubsub.Publisher, name string, next topic.UpdateStatus) error {
	record := p.Record()
	// A device that has never been updated has no record.
	if record == nil && next.Status == topic.Completed {
		return nil
	}
	next.CurrentNode, next.DestinationKubeUpdateVersion = name, kubeVersion
	last := topic.Decode[topic.UpdateStatus](pubsub.Reading{Data: record}).Record
	if last.ErrorTime = (time.Time{}); last == next {
		return nil
	}
	if next.Error != "" {
		next.ErrorTime = time.Now()
	}
	return publish(p, next)
}

// updateOf says how far an update is, or false while that cannot be told.
func updateOf(v overlay.Version, st state.State, addons addon.Statuses) (_ topic.UpdateStatus, known bool) {
	k3s := func(progress topic.Progress, cause string) (topic.UpdateStatus, bool) {
		return topic.UpdateStatus{Component: topic.K3s, Status: progress, Error: shorten(cause)}, true
	}
	// A failure is reported for as long as its target is asked for.
	record := st.Upgrade
	failed := record.Cause != nil && record.To == st.Node.Asked.Version
	switch underWay := record.Phase != "" && !record.Phase.Final(); {
	case underWay && !record.Prepared:
		return k3s(topic.Downloading, "")
	case underWay:
		return k3s(topic.InProgress, "")
	case failed && !record.Prepared:
		return k3s(topic.DownloadFailed, record.Cause[0].Message)
	case failed:
		return k3s(topic.Failed, record.Cause[0].Message)
	case v.Admitted != v.Target:
		return k3s(topic.Failed, cmp.Or(v.Refusal, v.Failure))
	}

	components := map[string]topic.Component{overlay.Multus: topic.Multus, overlay.KubeVirt: topic.KubeVirt, overlay.CDI: topic.CDI, overlay.Longhorn: topic.Longhorn}
	addons = slices.DeleteFunc(slices.Clone(addons), func(s addon.Status) bool { return components[s.Name] == 0 || s.State == addon.Absent })
	// A running or failed upgrade is reported first, as it is why the others wait.
	for _, stage := range []addon.UpgradeState{addon.UpgradeRunning, addon.UpgradeFailed, addon.UpgradeRefused, addon.UpgradeWaiting} {
		switch i := slices.IndexFunc(addons, func(s addon.Status) bool { return s.Upgrade.State == stage }); {
		case i < 0:
		case stage == addon.UpgradeFailed, stage == addon.UpgradeRefused:
			return topic.UpdateStatus{Component: components[addons[i].Name], Status: topic.Failed, Error: shorten(addons[i].Reason)}, true
		default:
			return topic.UpdateStatus{Component: components[addons[i].Name], Status: topic.InProgress}, true
		}
	}
	unread := slices.ContainsFunc(addons, func(s addon.Status) bool { return s.State == addon.Pending && s.Revision == "" })
	// EVE treats any other record as an update in progress.
	return topic.UpdateStatus{Component: topic.Longhorn, Status: topic.Completed}, st.Node.Stage == state.Member && !unread
}
