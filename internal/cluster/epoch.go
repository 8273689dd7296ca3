package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// This file keeps a cluster from running as two halves after two separate recoveries.

// CodeRecovering refuses work that another recovery or restore would undo.
const CodeRecovering problem.Code = "recovery-under-way"

// NewEpochID returns the ID of an epoch that a node has begun at a time.
func NewEpochID(began time.Time, instance string) string {
	return began.UTC().Format("20060102T150405.000Z") + "-" + instance
}

// keptFormer limits how many former voters are remembered and checked for a split.
const keptFormer = 16

// FormerVoters lists the datastore URLs of all voters that the memberships know of, the present ones first.
func FormerVoters(memberships ...state.Membership) (urls []string) {
	var earlier []string
	for _, m := range memberships {
		for _, server := range m.Servers.Except("") {
			urls = append(urls, server.Datastore)
		}
		earlier = append(earlier, m.Former...)
	}
	seen := map[string]bool{"": true}
	urls = slices.DeleteFunc(append(urls, earlier...), func(url string) bool {
		defer func() { seen[url] = true }()
		return seen[url]
	})
	return urls[:min(len(urls), keptFormer)]
}

// SharesEpoch reports whether the members are in this node's epoch. It ignores the epoch's ID if the
// node has none, as earlier releases did not store it.
func SharesEpoch(m state.Membership, s etcd.Survey) bool {
	return s.Epoch == m.Epoch && (s.EpochID == m.EpochID || m.EpochID == "")
}

// JudgeSplit returns a problem if another side of a split cluster accepts writes, and reports
// whether this node has to stop. Both sides reach the same verdict: the higher epoch wins, then the
// side with more voters, then the side that began first.
func JudgeSplit(m state.Membership, own, rival etcd.Survey) (_ *problem.Problem, stop bool) {
	if !rival.Agreed || SharesEpoch(m, rival) {
		return nil, false
	}
	var names []string
	for _, member := range rival.Members {
		names = append(names, member.String())
	}
	message := fmt.Sprintf("the cluster is split: %s went on without this node, in epoch %d (%s), and this node is in epoch %d (%s)",
		strings.Join(names, ", "), rival.Epoch, cmp.Or(rival.EpochID, "the first"), m.Epoch, m.EpochID)
	lead := cmp.Or(rival.Epoch-m.Epoch, rival.Quorum().Voters-own.Quorum().Voters, strings.Compare(m.EpochID, rival.EpochID))
	if own.Agreed && lead > 0 {
		return removed(CodeSplit, message), true
	}
	return failure(CodeSplit, message, "Both sides take writes.", "unless the other side stops by itself, run 'kubetend up --join TOKEN' there with a token from here"), false
}

// JudgeToken compares a voter's epoch with the epoch of the token's cluster. If they differ, it
// returns either why the voter has to stop and join that cluster, or why it must not join.
func JudgeToken(m state.Membership, rival state.Epoch) (verdict, refusal *problem.Problem) {
	switch {
	// A record from an earlier release has no epoch.
	case rival.ID == "" && m.EpochID == "", rival.Number == m.Epoch && cmp.Or(m.EpochID, rival.ID) == rival.ID:
		return nil, nil
	case rival.Number < m.Epoch:
		return nil, failure(CodeSplit, fmt.Sprintf("the cluster is split: the token leads to its epoch %d, and this node has gone on to epoch %d", rival.Number, m.Epoch), "",
			"join those nodes with a token from here; to give up this side instead, run 'kubetend reset' first")
	}
	return removed(CodeSplit, fmt.Sprintf("the cluster is split, and this node has been told to join its epoch %d (%s)", rival.Number, rival.ID)), nil
}

// Recovering refuses work while a node restores or recovers the cluster.
func Recovering(r etcd.Recovery) *problem.Problem {
	return failure(CodeRecovering, r.Node+" is restoring the cluster from a backup", "",
		fmt.Sprintf("let it finish, and go on there; if it is gone for good, try again after %s", r.Until.Format(time.RFC3339)))
}

// Recovered refuses a second recovery.
func Recovered(s etcd.Survey) *problem.Problem {
	return failure(CodeRecovering, fmt.Sprintf("the cluster has been restored or recovered already, and goes on in epoch %d with %s", s.Epoch, s.Members[0]), "",
		"join this node again with 'kubetend up --join TOKEN'; to use another backup, restore it on that node")
}

// Enter records the epoch that a voter has begun, and removes the voter's datastore URL from Former.
func (r *Record) Enter(m state.Membership, url string) {
	if m.EpochID != "" && m.EpochID != r.Epoch.ID {
		r.Epoch, r.Former = state.Epoch{Number: m.Epoch, ID: m.EpochID}, m.Former
	}
	r.Former = slices.DeleteFunc(slices.Clone(r.Former), func(former string) bool { return former == url })
}
