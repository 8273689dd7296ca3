package etcd

import (
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// answerOf is what a member says that knows of the members 1 to size.
func answerOf(id, cluster, size uint64, epoch int, agreed bool) answer {
	a := answer{epoch: epoch, agreed: agreed, status: &clientv3.StatusResponse{Header: &etcdserverpb.ResponseHeader{MemberId: id, ClusterId: cluster}}}
	for i := range size {
		a.members = append(a.members, &etcdserverpb.Member{ID: i + 1, Name: fmt.Sprint("n", i+1)})
	}
	return a
}

func TestASurveyGoesByTheBestInformedMember(t *testing.T) {
	silent := answer{err: errors.New("no answer")}
	for want, answers := range map[string][]answer{
		"epoch 0, false: 0 of 0 voters up, 1 needed":                {silent},
		"epoch 0, false: 1 of 3 voters up, 2 needed (down: n2, n3)": {answerOf(1, 7, 3, 0, false), silent},
		"epoch 0, true: 2 of 2 voters up, 2 needed":                 {answerOf(3, 7, 3, 0, false), answerOf(1, 7, 2, 0, true), answerOf(2, 7, 2, 0, true)},
		// The old cluster has a quorum too, and a member with the same ID.
		"epoch 1, false: 1 of 2 voters up, 2 needed (down: n2)": {answerOf(2, 7, 3, 0, true), answerOf(1, 8, 2, 1, false)},
	} {
		s := summarise(answers)
		if got := fmt.Sprintf("epoch %d, %t: %s", s.Epoch, s.Agreed, s.Quorum()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
