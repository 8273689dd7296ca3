package overlay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/state"
)

// The records are spelled as EVE writes them.
const (
	device = "dddddddd-0000-4000-8000-000000000001"
	ours   = "c1c1c1c1-0000-4000-8000-000000000001"
	theirs = "c2c2c2c2-0000-4000-8000-000000000002"
	zero   = "00000000-0000-0000-0000-000000000000"

	info = `{"DeviceName":"Edge_01","DeviceID":"` + device + `","ProjectName":"p"}`
	// late and absent stand for the readings without a record.
	late, absent = "late", "absent"

	older, running, newer = "v1.33.4+k3s1", "v1.34.2+k3s1", "v1.34.3+k3s1"
)

func clusterConfig(id string) string {
	return `{"Initialized":true,"ClusterID":{"UUID":"` + id + `","Version":""},"ClusterType":2,"TieBreakerNodeID":{"UUID":"` + zero + `","Version":""}}`
}

func clusterStatus(id string, bootstrap bool) string {
	return fmt.Sprintf(`{"ClusterID":{"UUID":%q,"Version":""},"ClusterInterface":"eth1","ClusterIPPrefix":{"IP":"10.1.0.2","Mask":"////AA=="},"ClusterIPIsReady":true,
		"JoinServerIP":"10.1.0.1","BootstrapNode":%t,"EncryptedClusterToken":"secret","LBInterfaces":[{"Interface":"eth1","IPPrefix":"192.0.2.25/29"}]}`, id, bootstrap)
}

const emptyStatus = `{"ClusterID":{"UUID":"` + zero + `","Version":""},"ClusterIPPrefix":null,"JoinServerIP":"","LBInterfaces":null}`

func value[R topic.Record](record string) topic.Value[R] {
	if record == late || record == absent {
		return topic.Decode[R](pubsub.Reading{Absent: record == absent})
	}
	return topic.Decode[R](pubsub.Reading{Data: []byte(record)})
}

func topics(config, status string) topic.Set {
	return topic.Set{Info: value[topic.NodeInfo](info), Config: value[topic.ClusterConfig](config), Status: value[topic.ClusterStatus](status)}
}

// member returns a node on which a record's overlay is in force.
func member(r Record) (st state.State) {
	st.Node.Stage, st.Node.Asked.Node = state.Member, r.Over(config.Node{}, "amd64")
	st.Node.Config = st.Node.Asked
	st.Node.Config.Version = running
	return st
}

// inCluster returns the record of a bootstrap node that has entered its cluster in the boot "now".
func inCluster() Record {
	all := topics(clusterConfig(ours), clusterStatus(ours, true))
	r := Record{}.Follow(all, state.State{}, "now")
	return r.Follow(all, member(r), "now")
}

func joinToken(t *testing.T) (config.Secret, string) {
	set, err := token.Generate([]string{"10.1.0.1:6443"}, time.Now().Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	text, err := set.ControlPlane.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return config.Secret(text), set.ControlPlane.Cluster
}

func TestWhatEntersACluster(t *testing.T) {
	good := clusterStatus(ours, false)
	for name, c := range map[string]struct {
		config, status string
		enters         bool
	}{
		"both":                 {clusterConfig(ours), good, true},
		"a late config":        {late, good, true},
		"a late status":        {clusterConfig(ours), late, false},
		"zero UUIDs":           {clusterConfig(zero), emptyStatus, false},
		"a zero UUID alone":    {late, clusterStatus(zero, true), false},
		"an outdated status":   {clusterConfig(zero), good, false},
		"no address yet":       {clusterConfig(ours), strings.Replace(good, `Ready":true`, `Ready":false`, 1), false},
		"no secret yet":        {clusterConfig(ours), strings.Replace(good, `"secret"`, `""`, 1), false},
		"a half-written state": {clusterConfig(ours), good[:100], false},
	} {
		r := Record{}.Follow(topics(c.config, c.status), state.State{}, "now")
		if (r.Cluster.ID == ours) != c.enters || !c.enters && r.Cluster != (Cluster{}) || r.Name != "edge-01" || r.DeviceID != device {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestWhatWithdraws(t *testing.T) {
	r, status := inCluster(), clusterStatus(ours, true)
	for name, c := range map[string]struct {
		config, status, boot string
		withdraws            bool
	}{
		"a zero config":                     {clusterConfig(zero), absent, "now", true},
		"zero UUIDs":                        {clusterConfig(zero), emptyStatus, "now", true},
		"a zero config after a boot":        {clusterConfig(zero), late, "next", true},
		"both deleted":                      {absent, absent, "now", true},
		"another cluster":                   {clusterConfig(theirs), clusterStatus(theirs, false), "now", true},
		"none yet after a boot":             {absent, absent, "next", false},
		"no publishers":                     {late, late, "now", false},
		"only the status deleted":           {clusterConfig(ours), absent, "now", false},
		"only the status zero":              {clusterConfig(ours), emptyStatus, "now", false},
		"only the config zero":              {clusterConfig(zero), status, "now", false},
		"a config that is not initialized":  {strings.Replace(clusterConfig(zero), "true", "false", 1), absent, "now", false},
		"a half-written config":             {clusterConfig(zero)[:40], absent, "now", false},
		"an empty file":                     {"", absent, "now", false},
		"null":                              {"null", absent, "now", false},
		"a zero config, half-written state": {clusterConfig(zero), status[:40], "now", false},
	} {
		now := topics(c.config, c.status)
		followed := r.Follow(now, member(r), c.boot)
		if followed != r || followed.Withdraws(now, c.boot) != c.withdraws {
			t.Errorf("%s: withdraws: %t, %+v", name, followed.Withdraws(now, c.boot), followed)
		}
	}
}

func TestAJoinersLife(t *testing.T) {
	first, second := topics(clusterConfig(ours), clusterStatus(ours, false)), topics(clusterConfig(theirs), clusterStatus(theirs, false))
	r := Record{}.Follow(first, state.State{}, "now")
	st := member(r)
	if n := st.Node.Config; n.Network.Address != "" || n.Join != (config.Join{}) || r.Withdraw(Departure{}).Leaving {
		t.Errorf("without a token, its own cluster is touched: %+v", r)
	}

	text, id := joinToken(t)
	r.Cluster.Token = text
	if r = r.Follow(first, st, "now"); r.Cluster.Joined {
		t.Error("a token alone makes it a member")
	}
	st = member(r)
	st.Cluster = state.Membership{ID: id, Others: true}
	if r = r.Follow(first, st, "now"); !r.Cluster.Joined || st.Node.Config.Network.Address != "10.1.0.2" || st.Node.Config.K3s.Token != "" {
		t.Errorf("it has not joined as it should: %+v", r)
	}

	if r = r.Withdraw(Departure{}).Follow(second, st, "now"); !r.Leaving || r.Cluster.ID != "" {
		t.Errorf("it takes up the next cluster before it has left: %+v", r)
	}
	st = member(r)
	if r = r.Follow(second, st, "now").Follow(second, st, "now"); r.Leaving || r.Cluster.ID != theirs || !st.Node.Config.Join.Standalone {
		t.Errorf("it has not left: %+v", r)
	}
	if r.Cluster.Token = text; member(r).Node.Config.Join != (config.Join{Token: text}) {
		t.Error("it is to join and to stand alone")
	}
}

func TestWhatAMemberKeeps(t *testing.T) {
	r := inCluster()
	st := member(r)
	st.Cluster.Others = true
	changed := topics(clusterConfig(ours), strings.Replace(clusterStatus(ours, true), `"secret"`, `"new"`, 1))
	changed.Info = value[topic.NodeInfo](strings.Replace(info, "Edge_01", "Renamed", 1))
	if r = r.Follow(changed, st, "now"); r.Name != "edge-01" || r.Cluster.Secret != "new" || r.Cluster.ServerToken != "secret" {
		t.Errorf("it asks for what the node would refuse: %+v", r)
	}
	if r = r.Follow(topics(clusterConfig(ours), clusterStatus(ours, false)), st, "now"); !r.Cluster.Joined {
		t.Error("it has to join the cluster that it has founded")
	}
	if lost := (Record{}).Follow(topics(clusterConfig(ours), clusterStatus(ours, false)), st, "now"); !lost.Cluster.Joined {
		t.Error("it has to join again for a lost record")
	}
}

func TestVersion(t *testing.T) {
	ask := func(r Record, st state.State, version string) Record {
		return r.Follow(topic.Set{Kube: value[topic.KubeConfig](`{"K3sVersion":"` + version + `"}`)}, st, "now")
	}
	st := member(Record{})
	for version, refusal := range map[string]string{older: "downgraded", "v1.36.0+k3s1": "leads through v1.35", "v1.34.3": "not a release", "latest": "not a release"} {
		if v := ask(Record{}, st, version).Version; v.Admitted != "" || !strings.Contains(v.Refusal, refusal) {
			t.Errorf("%s: %+v", version, v)
		}
	}
	if r := ask(Record{}, st, ""); r.Over(config.Node{Version: older}, "amd64").Version != running || r.Over(config.Node{Version: newer}, "amd64").Version != "" {
		t.Error("without an override, the files' version is not a floor")
	}

	r := ask(Record{}, st, newer)
	failed := member(r)
	failed.Upgrade = state.Upgrade{To: newer, Phase: state.RolledBack, Cause: problem.List{{Message: "it crashes"}}}
	if r = r.Follow(topic.Set{}, failed, "now"); r.Version.Admitted != newer || r.Version.Failure != "it crashes" {
		t.Errorf("a failure changes the config, which would call it off: %+v", r.Version)
	}
	// As after a leave, which brings back a node that has never heard of it.
	if r = ask(r, st, newer); r.Version.Admitted != "" {
		t.Errorf("it is tried again: %+v", r.Version)
	}
	failed.Node.Asked.Version = ""
	if r = ask(ask(r, failed, ""), failed, newer); r.Version.Admitted != newer {
		t.Errorf("it is not tried when it is asked for anew: %+v", r.Version)
	}
}
