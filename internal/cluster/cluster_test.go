package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// survey has one member for each letter: U is up, D is down, and L is a learner.
func survey(members string) etcd.Survey {
	var s etcd.Survey
	for i, letter := range members {
		s.Members = append(s.Members, etcd.Member{ID: uint64(i + 1), Name: fmt.Sprint("n", i+1), Up: letter == 'U', Learner: letter == 'L'})
	}
	s.Agreed = s.Quorum().Holds()
	return s
}

func codeOf(err error) problem.Code {
	if p, ok := errors.AsType[*problem.Problem](err); ok && p != nil {
		return p.Code
	}
	return ""
}

func TestRemovingTheFirstMemberMustKeepAMajority(t *testing.T) {
	for members, refusal := range map[string]string{
		"UUU": "", "DUU": "", "UU": "", "LU": "", "UUUUD": "",
		"U":     "only voter",
		"UL":    "only voter",
		"UUD":   "1 of 2 voters up, 2 needed (down: n3)",
		"UUUDD": "2 of 4 voters up, 3 needed",
	} {
		s := survey(members)
		if err := CheckRemoval(s.Quorum(), s.Members[0]); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s: got %v, want %q", members, err, refusal)
		}
	}
}

func TestMemberStatusSaysHowSafeTheClusterIs(t *testing.T) {
	for members, want := range map[string]string{
		"U": "0", "UL": "0", "UUU": "1", "UUUU": "1", "UUUUU": "2",
		"UU": "0 two-voters", "UUD": "0 voter-down", "UUUUD": "1 voter-down", "UDD": "0 quorum-lost",
	} {
		r := NewMemberStatus(View{}, new(survey(members)))
		got := fmt.Sprint(r.Tolerates)
		for _, p := range r.Problems() {
			got += " " + string(p.Code)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", members, got, want)
		}
	}
}

func TestOnlyProofOustsANode(t *testing.T) {
	inEpoch := func(epoch int, s etcd.Survey) etcd.Survey { s.Epoch = epoch; return s }
	m := state.Membership{Instance: "mine", Epoch: 1, Member: 4}
	struck := func(name string) (v View) { v.Strike(name, "mine"); return v }
	relabelled := View{Nodes: []Node{{Name: "n4", Instance: "theirs"}}}
	for name, c := range map[string]struct {
		verdict *problem.Problem
		want    problem.Code
	}{
		"silence":                     {JudgeByDatastore(m, etcd.Survey{}), ""},
		"unlisted, without a quorum":  {JudgeByDatastore(m, inEpoch(1, survey("UDD"))), ""},
		"unlisted in an older epoch":  {JudgeByDatastore(m, survey("UUU")), ""},
		"listed":                      {JudgeByDatastore(m, inEpoch(1, survey("UUUD"))), ""},
		"unlisted by a quorum":        {JudgeByDatastore(m, inEpoch(1, survey("UUD"))), CodeRemoved},
		"a newer epoch":               {JudgeByDatastore(m, inEpoch(2, survey("U"))), CodeSuperseded},
		"its Node has been deleted":   {JudgeByAPI(m, "n4", false, View{}), ""},
		"struck from the record":      {JudgeByAPI(m, "n4", true, struck("n4")), CodeRemoved},
		"an impostor is struck":       {JudgeByAPI(m, "n4", true, struck("n5")), ""},
		"another host has taken over": {JudgeByAPI(m, "n4", false, relabelled), CodeRemoved},
		"a voter's label is changed":  {JudgeByAPI(m, "n4", true, relabelled), ""},
	} {
		if got := codeOf(c.verdict); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSkew(t *testing.T) {
	for own, want := range map[string][2]bool{ // whether a worker and a control plane may join
		"v1.34.0": {true, true}, "v1.34.9": {true, true}, "v1.31.0": {true, false}, "v1.30.9": {}, "v1.35.0": {},
	} {
		if got := [2]bool{CheckSkew(own, "v1.34.3", false) == nil, CheckSkew(own, "v1.34.3", true) == nil}; got != want {
			t.Errorf("%s: got %v, want %v", own, got, want)
		}
	}
}

func TestTheRecordKeepsWhatANewerReleaseHasAdded(t *testing.T) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "7"}, Data: map[string]string{"format": "1", "id": `"a"`, "novel": "[1]"}}
	r, err := decodeRecord(stored)
	if err := errors.Join(err, r.TakeLock(Lock{Holder: "n1"}), r.encode(stored)); err != nil || stored.Data["novel"] != "[1]" {
		t.Fatalf("stored %q, %v", stored.Data, err)
	}
	if r, _ = decodeRecord(stored); codeOf(r.TakeLock(Lock{Holder: "n2"})) != CodeLockHeld {
		t.Error("a second node got the disruption lock")
	}
	if r.Strike("n1", "life"); r.TakeLock(Lock{Holder: "n2"}) != nil {
		t.Error("a removed node keeps the disruption lock")
	}
	stored.Data["format"] = "2"
	if _, err := decodeRecord(stored); codeOf(err) != CodeRecord {
		t.Errorf("a newer format: %v", err)
	}
}
