package cluster

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
)

// Reasons why a cluster refuses a node. Retrying does not help.
const (
	CodeWrongCA       problem.Code = "wrong-ca"
	CodeWrongCluster  problem.Code = "wrong-cluster"
	CodeTokenExpired  problem.Code = "token-expired"
	CodeTokenRejected problem.Code = "token-rejected"
	CodeNameTaken     problem.Code = "name-taken"
	CodeSkew          problem.Code = "version-skew"
	CodeBreaksQuorum  problem.Code = "would-break-quorum"
)

// Problems that may be temporary.
const (
	CodeUnreachable problem.Code = "cluster-unreachable"
	CodeLockHeld    problem.Code = "turn-held"
	CodeDraining    problem.Code = "drain-blocked"
	CodeNoQuorum    problem.Code = "quorum-lost"
	CodeVoterDown   problem.Code = "voter-down"
	CodeTwoVoters   problem.Code = "two-voters"
)

// Refusal reports whether err is permanent, so that retrying does not help.
func Refusal(err error) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && slices.Contains([]problem.Code{
		CodeWrongCA, CodeWrongCluster, CodeTokenExpired, CodeTokenRejected, CodeNameTaken, CodeSkew, CodeBreaksQuorum, CodeRecord,
	}, p.Code)
}

func failure(code problem.Code, message, evidence, remedy string) *problem.Problem {
	return &problem.Problem{Code: code, Severity: problem.Error, Message: message, Evidence: evidence, Remedy: remedy}
}

// kubeletLag is how many minor versions Kubernetes lets a kubelet be behind.
const kubeletLag = 3

// CheckSkew checks a node's version against the control plane's.
func CheckSkew(own, cluster string, votes bool) error {
	a, errOwn := version.ParseSemantic(own)
	b, errCluster := version.ParseSemantic(cluster)
	if err := errors.Join(errOwn, errCluster); err != nil {
		return fmt.Errorf("compare the versions: %w", err)
	}
	behind := int(b.Minor()) - int(a.Minor())
	rule := fmt.Sprintf("A worker may be up to %d minor versions behind the control plane, and never ahead.", kubeletLag)
	if votes {
		rule = "A control plane joins at the cluster's own minor version."
	}
	if behind == 0 || !votes && behind > 0 && behind <= kubeletLag {
		return nil
	}
	return failure(CodeSkew, fmt.Sprintf("this node has Kubernetes %s, and the cluster has %s", own, cluster), rule,
		"give the node the version or the bundle of "+cluster)
}

// NoQuorum describes a datastore that cannot agree on anything.
func NoQuorum(q etcd.Quorum) *problem.Problem {
	return failure(CodeNoQuorum, "the cluster has no quorum: "+q.String(), "",
		"bring the others back; if they are gone for good, run 'kubetend recover-quorum' on one survivor")
}

// CheckRemoval makes sure that the voters keep their majority without a member.
func CheckRemoval(q etcd.Quorum, m etcd.Member) error {
	after := q.Without(m)
	switch {
	case after.Voters == 0:
		return failure(CodeBreaksQuorum, m.String()+" is the cluster's only voter: its other nodes would be left with none", "",
			"join another control plane first, or take the other nodes out")
	case !after.Holds():
		return failure(CodeBreaksQuorum, fmt.Sprintf("without %s the cluster would have no quorum: %s", m, after), "Now: "+q.String(),
			"bring back those that are down, or first take them out with 'kubetend member remove'")
	}
	return nil
}
