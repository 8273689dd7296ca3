package upgrade

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

const old, target = "v1.33.4", "v1.34.3"

// world is a cluster in which a stage takes no time. Its first nodes vote.
type world struct {
	record  cluster.Record
	parts   []state.Parts
	records []state.Upgrade
	etcd    []string
}

func newWorld(voters, workers int, etcdVersion string) *world {
	return newWorldFor(target, voters, workers, etcdVersion)
}

func routeTo(from state.Parts, goal string, staged ...string) state.Route {
	route, err := FindRoute(from, goal, Sources{Staged: staged})
	if err != nil {
		panic(err)
	}
	return route
}

func newWorldFor(goal string, voters, workers int, etcdVersion string) *world {
	w := &world{record: cluster.Record{Version: old, Addons: old, Servers: state.Servers{}}}
	for i := range voters + workers {
		w.parts = append(w.parts, state.Parts{}.With(old))
		w.records = append(w.records, state.Upgrade{}.Aim(w.parts[i], routeTo(w.parts[i], goal), "first", false))
		if i < voters {
			w.record.Servers[name(i)], w.etcd = state.Server{}, append(w.etcd, etcdVersion)
		}
	}
	return w
}

func name(i int) string { return fmt.Sprint("n", i) }

func (w *world) situation(i int) Situation {
	s := Situation{Name: name(i), Votes: i < len(w.etcd), Parts: w.parts[i], View: cluster.View{Record: w.record}}
	for k, j := range w.records {
		p := Progress(j)
		p.BackupDue = k < len(w.etcd) && j.LacksBackup() && w.parts[k].Kubelet != j.To
		s.View.Nodes = append(s.View.Nodes, cluster.Node{Name: name(k), Version: w.parts[k].Kubelet, Ready: true, Upgrade: p})
	}
	if s.Votes {
		s.Survey = &etcd.Survey{Agreed: true}
		for k, version := range w.etcd {
			s.Survey.Members = append(s.Survey.Members, etcd.Member{Name: name(k), Up: true, Version: version})
		}
	}
	return s
}

// step lets a node make its next move. The stage that fails is not done.
func (w *world) step(i int, fails state.UpgradeStage) Move {
	j := &w.records[i]
	m := Next(*j, w.situation(i))
	switch {
	case m.Over() && !j.Phase.Final():
		*j = j.Arrive()
	case m.BackUp:
		j.Backup, j.BackupDue = "before "+j.To, false
	case m.Stage == "":
	case m.Stage == fails && j.Phase != state.RollingBack:
		j.Fail(problem.List{{}}, true)
	case m.Stage == Prepare:
		tags := map[string]string{"v1.34": "3.6.5-0", "v1.35": "3.6.6-0", "v1.36": "3.6.8-0", "v1.37": "3.7.0-0"}
		j.NotePrepared(m.Parts.Kubelet, tags[release.Minor(m.Parts.Kubelet)])
	case m.Stage == Addons:
		w.record.Addons = j.To
	default:
		if w.parts[i] = m.Parts; m.Stage == Datastore {
			w.etcd[i] = strings.TrimSuffix(cmp.Or(m.Parts.Bridge, j.DatastoreTag), "-0")
		}
		if i < len(w.etcd) {
			w.record.Report(name(i), cluster.Releases{ControlPlane: m.Parts.ControlPlane})
		}
	}
	return m
}

// breach names a rule of Kubernetes or etcd that the world breaks.
func (w *world) breach() string {
	for _, server := range w.parts[:len(w.etcd)] {
		if release.Older(server.ControlPlane, w.record.Addons) || release.Older(server.Datastore, server.ControlPlane) {
			return "a control plane is behind the add-ons or ahead of its datastore"
		}
		if slices.ContainsFunc(w.parts, func(p state.Parts) bool { return release.Older(server.ControlPlane, p.Kubelet) }) {
			return "a kubelet is ahead of an API server"
		}
		if release.MinorsAhead(server.ControlPlane, w.record.Version) > 1 || release.MinorsAhead(server.ControlPlane, w.record.Addons) > kubeletLag {
			return "an API server is too far ahead of another, or of kube-proxy"
		}
	}
	for i, j := range w.records[:len(w.etcd)] {
		moved := func(p state.Parts) bool { return p.Bridge != "" && p.Datastore == j.From || p.Datastore == j.To }
		if len(w.etcd) > 1 && j.Serial == "first" && j.LacksBackup() && w.parts[i].Kubelet != j.To && slices.ContainsFunc(w.parts[:len(w.etcd)], moved) {
			return "a member has moved before " + name(i) + " made its backup"
		}
	}
	for early, next := range map[string]string{"3.5.21": "3.6.5", "3.6.8": "3.7.0"} {
		if slices.Contains(w.etcd, early) && slices.Contains(w.etcd, next) {
			return "etcd " + next + " meets " + early
		}
	}
	return ""
}

func TestAnyOrderOfTurnsKeepsTheRules(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(1+random.IntN(3), random.IntN(3), []string{"3.5.21", "3.5.36"}[random.IntN(2)])
		faulty, fault := random.IntN(len(w.parts)), []state.UpgradeStage{"", "", ControlPlane, Kubelet}[random.IntN(4)]
		for range 300 {
			i, fails := random.IntN(len(w.parts)), state.UpgradeStage("")
			if i == faulty {
				fails = fault
			}
			halted := i != faulty && w.records[faulty].Phase.Abortive()
			if m := w.step(i, fails); w.breach() != "" || halted && m.Stage != "" && m.Stage != Prepare {
				t.Fatalf("seed %d: after %s on %s: %q in %+v", seed, m.Stage, name(i), w.breach(), w)
			}
		}
		if w.records[faulty].Cause != nil {
			if w.records[faulty].Phase != state.RolledBack || w.parts[faulty].Kubelet != old {
				t.Fatalf("seed %d: %s has not gone back: %+v", seed, name(faulty), w)
			}
		} else if w.record.Addons != target || slices.ContainsFunc(w.parts, func(p state.Parts) bool { return p != state.Parts{}.With(target) }) {
			t.Fatalf("seed %d: stuck at %+v", seed, w)
		}
	}
}

func TestAnyOrderOfTurnsReachesAFarVersion(t *testing.T) {
	const goal = release.NewestKubernetes
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorldFor(goal, 1+random.IntN(3), random.IntN(3), "3.5.21")
		// Each node is told at its own time, and some are told twice.
		told := make([]int, len(w.parts))
		for i := range told {
			if told[i] = random.IntN(2) * random.IntN(400); told[i] > 0 && random.IntN(2) == 0 {
				w.records[i] = state.Upgrade{}
			}
		}
		for turn := range 1500 {
			for i, at := range told {
				if at == turn {
					w.records[i] = w.records[i].Aim(w.parts[i], routeTo(w.parts[i], goal), "second", false)
				}
			}
			i := random.IntN(len(w.parts))
			before := w.parts[i]
			if m := w.step(i, ""); w.breach() != "" || release.MinorsAhead(w.parts[i].ControlPlane, before.Kubelet) > 1 {
				t.Fatalf("seed %d: after %s on %s: %q in %+v", seed, m.Stage, name(i), w.breach(), w)
			}
		}
		if w.record.Addons != goal || slices.ContainsFunc(w.parts, func(p state.Parts) bool { return p != state.Parts{}.With(goal) }) {
			t.Fatalf("seed %d: stuck at %+v", seed, w)
		}
	}
}

func TestNodesMayPassThroughDifferentPatches(t *testing.T) {
	const goal = release.NewestKubernetes
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorldFor(goal, 1+random.IntN(3), random.IntN(3), "3.5.36")
		for i, p := range w.parts {
			patch := func(minor string) string { return fmt.Sprint(minor, ".", random.IntN(3)) }
			w.records[i] = state.Upgrade{}.Aim(p, routeTo(p, goal, patch("v1.34"), patch("v1.35"), patch("v1.36")), "first", false)
		}
		for range 1000 {
			w.step(random.IntN(len(w.parts)), "")
		}
		if w.record.Addons != goal || slices.ContainsFunc(w.parts, func(p state.Parts) bool { return p != state.Parts{}.With(goal) }) {
			t.Fatalf("seed %d: stuck at %+v", seed, w)
		}
	}
}

func TestANodeBetweenHopsTakesBackTheLast(t *testing.T) {
	w := newWorldFor(release.NewestKubernetes, 1, 2, "3.5.36")
	for turn := range 60 {
		// The second worker only prepares.
		if i := turn % 3; i < 2 || !w.records[i].Ready() {
			w.step(i, "")
		}
	}
	j, p := &w.records[1], w.parts[1]
	if calledOff := j.Aim(p, routeTo(p, p.Kubelet), "second", false); j.To != "v1.35.12" || calledOff.From != old || calledOff.Phase != state.Upgraded {
		t.Fatalf("%+v, when called off, becomes %+v", j, calledOff)
	}
	*j = j.Made(p).TurnBack("second")
	w.step(1, "")
	if w.step(1, ""); w.parts[1].Kubelet != old || j.Phase != state.RolledBack || w.step(0, "").Obstacle.Code != CodeHalted {
		t.Errorf("the worker is on %+v after %+v", w.parts[1], j)
	}
}

func TestARetryKeepsTheBackupFromBeforeTheControlPlaneMoved(t *testing.T) {
	j := state.Upgrade{From: old, To: target, Phase: state.Failed, Backup: "first"}
	p := state.Parts{Kubelet: old, ControlPlane: target, Datastore: target, Bridge: ""}
	if again := j.Aim(p, routeTo(p, target), "second", false); again.Backup != "first" || !again.BackupDue {
		t.Errorf("got %+v", again)
	}
}

func TestNothingMovesBeforeEveryHopIsPreparedEverywhere(t *testing.T) {
	w := newWorldFor(release.NewestKubernetes, 2, 0, "3.5.36")
	var got []string
	for range 5 {
		m := w.step(0, "")
		got = append(got, fmt.Sprint(m.Stage, m.Parts.Kubelet, m.Obstacle != nil))
	}
	if want := "preparev1.34.3false preparev1.35.12false preparev1.36.8false prepare" + release.NewestKubernetes + "false true"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}

func TestAFailureLeavesTheLastVersionThatWorked(t *testing.T) {
	w := newWorldFor(release.NewestKubernetes, 1, 0, "3.5.36")
	for range 40 {
		if w.records[0].To == "v1.36.8" {
			w.records[0].Backup = "first"
			w.step(0, Kubelet)
		} else {
			w.step(0, "")
		}
	}
	j, p := w.records[0], w.parts[0]
	if got := Problems(j)[0].Message; p.Kubelet != "v1.35.12" || p.ControlPlane != p.Kubelet || !strings.HasSuffix(got, "has failed at v1.36.8, and was rolled back") {
		t.Errorf("the node is at %+v: %s", p, got)
	}
	if again := j.Aim(p, routeTo(p, j.Goal()), "second", false); again.From != "v1.35.12" || again.Goal() != release.NewestKubernetes || again.Backup != "" {
		t.Errorf("the next attempt is %+v", again)
	}
}

func TestOnlyALoneDatastoreThatChangesItsFormatGetsASnapshot(t *testing.T) {
	for voters, want := range map[int]string{1: "3.5.26-0 false,  true", 2: "3.5.26-0 false,  false"} {
		w := newWorld(voters, 0, "3.5.21")
		var got []string
		for i := range 5 * voters {
			if m := w.step(i%voters, ""); m.Stage == Datastore && i%voters == 0 {
				got = append(got, fmt.Sprint(m.Parts.Bridge, " ", m.Snapshot))
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%d voters: got %q, want %q", voters, got, want)
		}
	}
}

func TestWhatHoldsUpAStage(t *testing.T) {
	for want, spoil := range map[string]func(*Situation){
		"not every node is Ready: n2":  func(s *Situation) { s.View.Nodes[2].Ready = false },
		"down: n1":                     func(s *Situation) { s.Survey.Members[1].Up = false },
		"fetching what they need: n1":  func(s *Situation) { s.View.Nodes[1].Upgrade.Preparing = true },
		"make their backups first: n1": func(s *Situation) { s.View.Nodes[1].Upgrade.BackupDue = true },
		"n1 holds the disruption lock": func(s *Situation) { s.View.Lock.Holder = "n1" },
		"window opens at":              func(s *Situation) { s.Opens = time.Now() },
		"leave n2 more than 3":         func(s *Situation) { s.View.Nodes[2].Version = "v1.30.0" },
		"all control planes to v1.33":  func(s *Situation) { s.View.Version = "v1.32.0" },
	} {
		w := newWorld(2, 1, "3.5.36")
		for _, i := range []int{0, 1, 0, 1} { // Each fetches, and then backs up.
			w.step(i, "")
		}
		w.records[0].Windowed = true
		s := w.situation(0)
		spoil(&s)
		if m := Next(w.records[0], s); m.Stage != "" || !strings.Contains(m.Obstacle.Message+m.Obstacle.Remedy, want) {
			t.Errorf("want %q, got %+v", want, m)
		}
	}
}
