package etcd

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Recovery announces that a node is about to begin a new epoch, so that no other node does so at the
// same time.
type Recovery struct {
	Node string `json:"node"`
	// Until is when the announcement expires, in case the node never finishes.
	Until time.Time `json:"until"`
}

// parseRecovery treats malformed data as no recovery.
func parseRecovery(data []byte) (r Recovery) {
	_ = json.Unmarshal(data, &r)
	return r
}

// Blocks reports whether another node's recovery, which has not expired, keeps the named node from recovering.
func (r Recovery) Blocks(name string) bool { return r.Node != name && time.Now().Before(r.Until) }

// Announce stores a recovery unless another node's blocks it, and returns the recovery now in force.
func (c *Client) Announce(ctx context.Context, s Survey, own Recovery) (standing Recovery, err error) {
	data, err := json.Marshal(own)
	if err != nil {
		return standing, err
	}
	err = c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		for seen := int64(0); ; {
			result, err := member.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(recoveryKey), "=", seen)).
				Then(clientv3.OpPut(recoveryKey, string(data))).Else(clientv3.OpGet(recoveryKey)).Commit()
			if standing, seen = own, 0; err != nil || result.Succeeded {
				return err
			}
			for _, kv := range result.Responses[0].GetResponseRange().Kvs {
				standing, seen = parseRecovery(kv.Value), kv.ModRevision
			}
			if standing.Blocks(own.Node) {
				return nil
			}
		}
	})
	return standing, err
}

// BeginEpoch stores the epoch through this node's own member, and ends any announcement.
func (c *Client) BeginEpoch(ctx context.Context, epoch int, id string) error {
	return c.call(ctx, c.access.Local, askTimeout, func(ctx context.Context, member *clientv3.Client) error {
		_, err := member.Txn(ctx).Then(clientv3.OpPut(epochKey, strconv.Itoa(epoch)), clientv3.OpPut(epochIDKey, id), clientv3.OpDelete(recoveryKey)).Commit()
		return err
	})
}
