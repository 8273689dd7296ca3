package cluster

import (
	"fmt"
	"testing"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

func TestAtMostOneSideOfASplitStops(t *testing.T) {
	side := func(voters, epoch int, id string) etcd.Survey {
		return etcd.Survey{Members: make([]etcd.Member, voters), Epoch: epoch, EpochID: id, Agreed: true}
	}
	judge := func(own, rival etcd.Survey) (named, stops bool) {
		split, stops := JudgeSplit(state.Membership{Epoch: own.Epoch, EpochID: own.EpochID}, own, rival)
		return split != nil, stops
	}
	for name, c := range map[string]struct{ winner, loser etcd.Survey }{
		"the earlier of two recoveries": {side(1, 1, "a"), side(1, 1, "b")},
		"more voters":                   {side(2, 1, "b"), side(1, 1, "a")},
		"a higher epoch":                {side(1, 2, "b"), side(3, 1, "a")},
	} {
		winnerNames, winnerStops := judge(c.winner, c.loser)
		if loserNames, loserStops := judge(c.loser, c.winner); !winnerNames || !loserNames || winnerStops || !loserStops {
			t.Errorf("%s: named by %t and %t, stopped on %t and %t", name, winnerNames, loserNames, winnerStops, loserStops)
		}
	}
	if named, _ := judge(side(1, 1, "a"), side(2, 1, "a")); named {
		t.Error("one epoch counts as a split")
	}
	if _, stops := judge(side(1, 1, "a"), side(2, 0, "")); stops {
		t.Error("a recovery gives way to the cluster from before it")
	}
}

func TestATokenOfAnotherEpochIsNeverPassedOver(t *testing.T) {
	own := state.Membership{Epoch: 1, EpochID: "b"}
	for rival, want := range map[state.Epoch]string{{Number: 1, ID: "b"}: "false false", {Number: 1, ID: "a"}: "true false", {Number: 2, ID: "c"}: "true false", {Number: 0, ID: ""}: "false true"} {
		if verdict, refusal := JudgeToken(own, rival); fmt.Sprint(verdict != nil, refusal != nil) != want {
			t.Errorf("%v: got %v and %v", rival, verdict, refusal)
		}
	}
	if verdict, refusal := JudgeToken(state.Membership{Epoch: 1}, state.Epoch{Number: 1, ID: "a"}); verdict != nil || refusal != nil {
		t.Errorf("a voter from an earlier release gets %v and %v", verdict, refusal)
	}
}
