package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// Situation is what a node knows when it decides.
type Situation struct {
	Name  string
	Votes bool
	Parts state.Parts
	// Whole means that the components can only be upgraded together.
	Whole bool
	// View is empty if the API does not answer.
	View cluster.View
	// Survey is nil if the datastore was not asked.
	Survey *etcd.Survey
	// Opens is when the maintenance window opens, if it is shut.
	Opens time.Time
}

// Move is what to do next.
type Move struct {
	Stage state.UpgradeStage
	// Parts are the node's once the stage is done.
	Parts state.Parts
	// Bundle may have what the stage needs.
	Bundle string
	// OneWay means that the old datastore cannot open what the new one writes. Snapshot means that the
	// node is the only member, so restoring a copy can undo the stage.
	OneWay, Snapshot bool
	// BackUp means that the node has to make its own backup first.
	BackUp   bool
	Obstacle *problem.Problem
}

// Over reports whether there is nothing left to do or wait for.
func (m Move) Over() bool { return m.Stage == "" && m.Obstacle == nil }

// record adds the rules of a cluster to what a node has stored of its upgrade.
type record struct{ state.Upgrade }

// Next returns an upgrade's next move.
func Next(u state.Upgrade, s Situation) (m Move) {
	j := record{u}
	switch j.Phase {
	case state.Upgrading:
		if hop, found := j.Unprepared(); found {
			return Move{Stage: Prepare, Parts: state.Parts{}.With(hop.Version), Bundle: hop.Bundle}
		}
		m = j.forward(s)
	case state.RollingBack:
		m = j.back(s)
	case state.Upgraded:
		m = j.addons(s)
	default:
	}
	if m.Stage != "" {
		m.Bundle = j.Bundle
	}
	return m
}

func (j record) forward(s Situation) Move {
	m := Move{Parts: s.Parts}
	switch {
	case s.Whole && s.Parts.Kubelet != j.To:
		m = j.whole(s)
	case s.Votes && release.Older(s.Parts.Datastore, j.To):
		m = j.datastore(s)
	case s.Votes && s.Parts.ControlPlane != j.To:
		m.Stage, m.Parts.ControlPlane, m.Obstacle = ControlPlane, j.To, s.CheckSkew(j.To)
	case s.Parts.Kubelet != j.To:
		m.Stage, m.Parts.Kubelet, m.Obstacle = Kubelet, j.To, s.awaitControlPlanes(j.To)
		if !s.Votes {
			m.Parts = state.Parts{}.With(j.To)
		}
	default:
		if m = j.addons(s); m.Over() {
			m.Obstacle = j.awaitFollowers(s)
		}
		return m
	}
	// The datastore cannot be rolled back, so it also waits for whatever blocks the control plane.
	if m.Stage == Datastore {
		m.Obstacle = cmp.Or(s.CheckSkew(j.To), m.Obstacle)
	}
	if obstacle := cmp.Or(j.halt(s), j.window(s), s.CheckHealth(), j.awaitPrepared(s)); obstacle != nil {
		return Move{Obstacle: obstacle}
	}
	// Every control plane backs up before any of them upgrades, so any of these backups restores the old state.
	if s.Votes && s.View.Servers.Except(s.Name) != nil && j.LacksBackup() && s.CheckSkew(j.To) == nil {
		return Move{BackUp: true, Obstacle: refusal(CodePreparing, "this node is making its backup", "let it finish")}
	}
	if m.Obstacle = cmp.Or(m.Obstacle, j.awaitBackups(s), s.awaitLock()); m.Obstacle != nil {
		return Move{Obstacle: m.Obstacle}
	}
	return m
}

// Unmoved reports whether this node and every API server still run the version at which the hop starts.
func Unmoved(j state.Upgrade, s Situation) bool {
	moved := s.others(func(n cluster.Node) bool { return s.serves(n) && s.View.ReleasesOf(n.Name).ControlPlane == j.To })
	return j.Phase == state.Upgrading && s.Parts == state.Parts{}.With(j.From) && moved == nil
}

func (j record) datastore(s Situation) Move {
	m := Move{Stage: Datastore, Parts: s.Parts}
	m.Parts.Datastore, m.Parts.Bridge = j.To, ""
	if s.Survey == nil {
		return m
	}
	for _, member := range s.Survey.Members {
		bridge, own := etcd.Bridge(member.Version, j.DatastoreTag), member.Name == s.Name
		switch {
		case own && bridge != "" && s.Parts.Bridge != bridge:
			m.Parts, m.Obstacle = s.Parts, nil
			m.Parts.Bridge = bridge
			return m
		case bridge != "":
			m.Obstacle = refusal(CodeWaiting, fmt.Sprintf("%s runs etcd %s, and all members need %s before one moves to %s", member, member.Version, bridge, j.DatastoreTag),
				"upgrade every control plane")
		case own:
			m.OneWay = etcd.Crosses(member.Version, j.DatastoreTag)
			m.Snapshot = m.OneWay && len(s.Survey.Members) == 1
		}
	}
	return m
}

// whole upgrades all components at once. That can be rolled back as long as another control plane
// keeps the cluster at the old version.
func (j record) whole(s Situation) Move {
	m := Move{Stage: Whole, Parts: state.Parts{}.With(j.To), Obstacle: s.CheckSkew(j.To)}
	if !s.Votes {
		m.Obstacle = cmp.Or(s.awaitControlPlanes(j.To), m.Obstacle)
		return m
	}
	m.OneWay = s.OneWay(s.Parts.Kubelet, j.To)
	m.Snapshot = m.OneWay && s.View.Servers.Except(s.Name) == nil
	if s.Survey == nil || m.Snapshot {
		return m
	}
	for _, member := range s.Survey.Members {
		if bridge := etcd.Bridge(member.Version, j.DatastoreTag); bridge != "" {
			m.Obstacle = refusal(CodeWaiting, fmt.Sprintf("%s runs etcd %s, and all members need %s before one moves to %s", member, member.Version, bridge, j.DatastoreTag),
				"first upgrade every control plane to the last patch release of its minor version")
		}
	}
	return m
}

// OneWay reports whether going back between the two versions also requires restoring the data.
func (s Situation) OneWay(from, to string) bool {
	heldBack := s.others(func(n cluster.Node) bool {
		_, serves := s.View.Servers[n.Name]
		return serves && release.MinorsAhead(to, s.View.ReleasesOf(n.Name).ControlPlane) > 0
	})
	return s.Whole && s.Votes && release.MinorsAhead(to, from) > 0 && heldBack == nil
}

// back returns the next move of a rollback. It leaves the datastore alone, as an older version could
// not open the data.
func (j record) back(s Situation) Move {
	m := Move{Parts: s.Parts}
	switch {
	// The last control plane may have moved while this one waited for the lock.
	case s.View.Nodes != nil && s.OneWay(j.From, s.Parts.Kubelet):
		return Move{Obstacle: refusal(CodePath, j.From+" cannot run on the data of "+s.Parts.Kubelet, "'kubetend rollback --data' also restores the backup from before the upgrade")}
	case s.Whole && s.Parts.Kubelet != j.From:
		m = Move{Stage: Whole, Parts: state.Parts{}.With(j.From)}
	case s.Parts.Kubelet != j.From:
		m.Stage, m.Parts.Kubelet = Kubelet, j.From
		if !s.Votes {
			m.Parts = state.Parts{}.With(j.From)
		}
	case s.Parts.ControlPlane != j.From && s.Ahead(j.From) == nil:
		m.Stage, m.Parts.ControlPlane = ControlPlane, j.From
	default:
		return Move{}
	}
	return m
}

// addons waits until every node is upgraded, as a node gets the new images only by its own upgrade.
func (j record) addons(s Situation) Move {
	behind := s.others(func(n cluster.Node) bool { return release.Older(n.Version, j.To) })
	if !s.Votes || s.View.Version != j.To || !release.Older(s.View.Addons, j.To) || behind != nil ||
		cmp.Or(j.halt(s), s.CheckHealth(), s.awaitLock()) != nil {
		return Move{}
	}
	return Move{Stage: Addons, Parts: s.Parts}
}

// awaitPrepared keeps a cluster from starting an upgrade of several hops that one of its nodes
// cannot finish. For a single hop it waits only for the control planes, so that their backups are
// fresh.
func (j record) awaitPrepared(s Situation) *problem.Problem {
	preparing := s.others(func(n cluster.Node) bool {
		unanswered := s.View.Target.Version == j.Goal() && n.Upgrade.Followed != s.View.Target.Serial
		return n.Upgrade.Preparing && n.Upgrade.Target() == j.Goal() && (len(j.Onward) > 0 || s.serves(n)) || unanswered && s.serves(n)
	})
	if preparing == nil {
		return nil
	}
	return refusal(CodePreparing, "these nodes are still fetching what they need: "+list(preparing), "see 'kubetend status' there")
}

// awaitBackups waits for the other control planes' backups, and for any control plane that is still
// in the previous hop.
func (j record) awaitBackups(s Situation) *problem.Problem {
	due := s.others(func(n cluster.Node) bool {
		p := n.Upgrade
		return s.Votes && s.serves(n) && p.Target() == j.Goal() && (p.BackupDue && p.To == j.To || !p.State.Final() && release.MinorsAhead(j.To, p.To) > 0)
	})
	if due == nil {
		return nil
	}
	return refusal(CodePreparing, "these control planes make their backups first: "+list(due), "see 'kubetend status' there")
}

func (s Situation) serves(n cluster.Node) bool {
	_, serves := s.View.Servers[n.Name]
	return serves
}

// awaitFollowers keeps a control plane from starting the next hop until the add-ons have finished
// this hop. It makes an exception if the add-ons wait for nodes that are not upgrading, and are new
// enough for the next hop.
func (j record) awaitFollowers(s Situation) *problem.Problem {
	if !s.Votes || len(j.Onward) == 0 || s.View.Nodes != nil && !release.Older(s.View.Addons, j.To) {
		return nil
	}
	// Nodes may pass through a minor version by different patches.
	lags := func(n cluster.Node) bool { return release.MinorsAhead(j.To, n.Version) > 0 }
	behind := s.others(lags)
	following := s.others(func(n cluster.Node) bool {
		return lags(n) && !n.Upgrade.State.Final() && release.MinorsAhead(n.Upgrade.Goal, j.To) >= 0
	})
	switch obstacle := cmp.Or(j.halt(s), s.CheckHealth(), s.awaitLock()); {
	case obstacle != nil:
		return obstacle
	case following != nil:
		return refusal(CodeWaiting, "these nodes go to "+j.To+" first: "+list(following), "see 'kubetend status' there")
	case behind != nil && release.MinorsAhead(j.Onward[0].Version, s.View.Addons) > kubeletLag:
		return refusal(cluster.CodeSkew, fmt.Sprintf("%s would leave kube-proxy more than %d minor versions behind, which waits for %s", j.Onward[0].Version, kubeletLag, list(behind)),
			"upgrade those to "+j.Goal())
	}
	return nil
}

// others returns the names of the other nodes that match.
func (s Situation) others(fits func(cluster.Node) bool) (names []string) {
	for _, n := range s.View.Nodes {
		if n.Name != s.Name && fits(n) {
			names = append(names, n.Name)
		}
	}
	return names
}

// Ahead names the other nodes whose kubelet is too new for a control plane of the version.
func (s Situation) Ahead(version string) []string {
	return s.others(func(n cluster.Node) bool { return release.MinorsAhead(n.Version, version) > 0 })
}

func (j record) halt(s Situation) *problem.Problem {
	failed := s.others(func(n cluster.Node) bool {
		return n.Upgrade.State.Abortive() && (n.Upgrade.To == j.To || n.Upgrade.Target() == j.Goal())
	})
	if failed == nil {
		return nil
	}
	return refusal(CodeHalted, "the upgrade to "+j.Goal()+" has been given up on "+list(failed),
		"see 'kubetend status' there, remove the cause, and run 'kubetend upgrade "+j.Goal()+"' there")
}

func (j record) window(s Situation) *problem.Problem {
	if !j.Windowed || s.Opens.IsZero() {
		return nil
	}
	return refusal(CodeWaiting, "the maintenance window opens at "+s.Opens.Format(time.RFC3339), "'kubetend upgrade "+j.Goal()+"' does not wait for it")
}

func (s Situation) awaitLock() *problem.Problem {
	if holder := s.View.Lock.Holder; holder != "" && holder != s.Name {
		return refusal(cluster.CodeLockHeld, holder+" holds the disruption lock", "let it finish; if it is gone for good, run 'kubetend member remove "+holder+"'")
	}
	return nil
}

// CheckHealth refuses a cluster with a node or a voter down.
func (s Situation) CheckHealth() *problem.Problem {
	const remedy = "bring it back, or take it out with 'kubetend member remove'"
	down := s.others(func(n cluster.Node) bool { return !n.Ready })
	switch {
	case s.View.Nodes == nil:
		return refusal(CodeUnhealthy, "the API does not answer", "see 'kubetend status' on the control planes")
	case s.Survey != nil && (!s.Survey.Agreed || s.Survey.Quorum().Down != nil):
		return refusal(CodeUnhealthy, "the datastore is not healthy: "+s.Survey.Quorum().String(), remedy)
	case down != nil:
		return refusal(CodeUnhealthy, "not every node is Ready: "+list(down), remedy)
	}
	return nil
}

// kubeletLag is how many minor versions Kubernetes lets a kubelet be behind.
const kubeletLag = 3

// CheckSkew refuses a version that would take the node too far from the others.
func (s Situation) CheckSkew(to string) *problem.Problem {
	oldest := s.View.Version
	lagging := s.others(func(n cluster.Node) bool { return n.Version != "" && release.MinorsAhead(to, n.Version) > kubeletLag })
	switch ahead := release.MinorsAhead(to, oldest); {
	case !s.Votes && ahead > 0:
		return refusal(cluster.CodeSkew, fmt.Sprintf("a worker cannot go to %s while a control plane has %s", to, oldest), "upgrade the control planes first")
	case s.Votes && ahead > 1:
		return refusal(cluster.CodeSkew, fmt.Sprintf("a control plane cannot go to %s while another has %s", to, oldest),
			"bring all control planes to "+release.NextMinor(oldest)+" first")
	case s.Votes && lagging != nil:
		return refusal(cluster.CodeSkew, fmt.Sprintf("%s would leave %s more than %d minor versions behind", to, list(lagging), kubeletLag), "upgrade those first")
	}
	return nil
}

// awaitControlPlanes keeps a kubelet from getting ahead of any API server, and makes a worker wait
// for control planes that are still upgrading.
func (s Situation) awaitControlPlanes(to string) *problem.Problem {
	first := s.others(func(n cluster.Node) bool {
		onItsWay := n.Upgrade.To == to && !n.Upgrade.State.Final() && release.Older(n.Version, to)
		return s.serves(n) && (release.MinorsAhead(to, s.View.ReleasesOf(n.Name).ControlPlane) > 0 || !s.Votes && onItsWay)
	})
	if first == nil {
		return nil
	}
	return refusal(CodeWaiting, "the kubelet waits for these control planes: "+list(first), "upgrade them to "+to)
}

// list keeps a message short in a large cluster.
func list(names []string) string {
	const shown = 5
	if len(names) > shown {
		names = append(slices.Clone(names[:shown]), fmt.Sprint(len(names)-shown, " more"))
	}
	return strings.Join(names, ", ")
}
