package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/logfile"
)

// CheckCommand is the hidden kubetend command that calls [CheckFiles].
const CheckCommand = "check-etcd"

// ErrInUse means that a member has its files open, so they cannot be checked.
var ErrInUse = errors.New("etcd's files are in use")

// Damage says what is wrong with the files of a stopped member, or returns "". The check runs in a
// child process, because reading a corrupt page crashes the reader.
func (a Access) Damage(ctx context.Context) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	output, err := command.New(ctx, self, CheckCommand, a.MemberDir()).CombinedOutput()
	exit, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case bytes.Contains(output, []byte(ErrInUse.Error())):
		return "", ErrInUse
	// A check that was killed, for example for lack of memory, is no evidence of damage.
	case failed && exit.Exited():
		return logfile.Excerpt(string(output)), nil
	}
	return "", err
}

// CheckFiles reads all of a member's database and log.
func CheckFiles(memberDir string) error {
	database := filepath.Join(memberDir, "snap", "db")
	if info, err := os.Stat(database); err != nil || info.Size() == 0 {
		return fmt.Errorf("%s is gone or empty", database)
	}
	// While this is open, the member cannot start.
	held, err := bbolt.Open(database, 0o400, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return ErrInUse
	} else if err != nil {
		return fmt.Errorf("%s: %w", database, err)
	}
	defer held.Close()
	if _, err := checkDatabase(database); err != nil {
		return fmt.Errorf("%s: %w", database, err)
	}
	// etcd itself cuts off the torn end of a last write.
	log := filepath.Join(memberDir, "wal")
	if _, err := wal.ValidSnapshotEntries(zap.NewNop(), log); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: %w", log, err)
	}
	return nil
}

// Strays reports whether a member's keys differ from the keys on which a majority agrees.
func (c *Client) Strays(ctx context.Context, s Survey, own Member) (bool, error) {
	peers := slices.DeleteFunc(s.votersBeside(own), func(m Member) bool { return m.Version != own.Version })
	hashes, err := c.hashes(ctx, append([]Member{own}, peers...))
	if err != nil {
		return false, err
	}
	ours, theirs := hashes[0], map[keyHash]int{}
	for _, hash := range hashes[1:] {
		if theirs[hash]++; hash.compacted == ours.compacted && hash != ours && theirs[hash] >= s.Quorum().Needed() {
			return true, nil
		}
	}
	return false, nil
}

// OthersAgree reports whether the other voters that are up form a majority and hold the same keys.
func (c *Client) OthersAgree(ctx context.Context, s Survey, own Member) (bool, error) {
	hashes, err := c.hashes(ctx, s.votersBeside(own))
	return len(hashes) >= s.Quorum().Needed() && len(slices.Compact(hashes)) == 1, err
}

func (s Survey) votersBeside(own Member) []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool { return m.ID == own.ID || !m.Up || m.Learner })
}

// keyHash is a hash of a member's keys since its last compaction.
type keyHash struct {
	sum       uint32
	compacted int64
}

// hashes gets a hash from each member, all at the same revision.
func (c *Client) hashes(ctx context.Context, members []Member) (hashes []keyHash, err error) {
	const hashTimeout = 5 * time.Minute
	var revision int64
	for _, m := range members {
		err := c.call(ctx, m.URL, hashTimeout, func(ctx context.Context, member *clientv3.Client) error {
			// A linearizable read makes the member catch up.
			now, err := member.Get(ctx, epochKey)
			if err != nil {
				return err
			}
			revision = cmp.Or(revision, now.Header.Revision)
			hash, err := member.HashKV(ctx, m.URL, revision)
			if err == nil {
				hashes = append(hashes, keyHash{hash.Hash, hash.CompactRevision})
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return hashes, nil
}
