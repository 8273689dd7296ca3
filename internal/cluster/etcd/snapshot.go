package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const snapshotTimeout = 30 * time.Minute

// Snapshot writes a consistent copy of the running local member's keys to path, verifies the copy,
// and returns its revision.
func (a Access) Snapshot(ctx context.Context, path string) (revision int64, err error) {
	c := NewClient(a)
	defer c.Close()
	// With a quorum, this request also makes the member catch up. Without a quorum the snapshot goes
	// ahead, as that is when a copy matters most.
	if own := c.ask(ctx, c.access.Local); own.err != nil {
		return 0, own.err
	}
	err = c.call(ctx, c.access.Local, snapshotTimeout, func(ctx context.Context, member *clientv3.Client) error {
		stream, err := member.SnapshotWithVersion(ctx)
		if err != nil {
			return err
		}
		defer stream.Snapshot.Close()
		return writeScratch(path, stream.Snapshot)
	})
	if err != nil {
		return 0, err
	}
	if revision, err = checkDatabase(path); err != nil {
		return 0, fmt.Errorf("check etcd's snapshot: %w", err)
	}
	return revision, nil
}

// writeScratch writes in place, so that a power cut leaves one file at most.
func writeScratch(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
