package etcd

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// EpochLift raises the revision above any that a client may have seen in the previous epoch, so that
// the client's watch is refused and it lists everything again.
const EpochLift = 1_000_000_000

// SmallLift raises the revision without beginning an epoch, and stays well below what a later restore adds.
const SmallLift = EpochLift / 1000

// Folder is DataDir.
func (a Access) Folder() string { return a.DataDir }

// MemberDir holds all of the member's data.
func (a Access) MemberDir() string { return filepath.Join(a.DataDir, "member") }

func (a Access) rebuiltDir() string { return filepath.Join(cmp.Or(a.Scratch, a.DataDir), ".rebuilt") }

// Rebuild prepares a one-member cluster beside the member's data, and returns its revision. It reads
// the given snapshot, or else the stopped member's database. The seed gives the cluster a new ID, so
// that former peers cannot connect to it. lift is added to the revision.
func (a Access) Rebuild(_ context.Context, database, name, seed string, lift uint64) (revision int64, err error) {
	database = cmp.Or(database, filepath.Join(a.MemberDir(), "snap", "db"))
	if revision, err = checkDatabase(database); err != nil {
		return 0, fmt.Errorf("check %s: %w", database, err)
	}
	if err := a.DropRebuilt(); err != nil {
		return 0, err
	}
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: database, SkipHashCheck: true, OutputDataDir: a.rebuiltDir(),
		Name: name, PeerURLs: []string{a.PeerURL}, InitialCluster: name + "=" + a.PeerURL, InitialClusterToken: seed,
		RevisionBump: lift, MarkCompacted: lift > 0,
	})
	if err != nil {
		return 0, fmt.Errorf("rebuild etcd from %s: %w", database, err)
	}
	return revision, durable.SyncFS(a.rebuiltDir())
}

// DropRebuilt removes what Rebuild prepared.
func (a Access) DropRebuilt() error { return os.RemoveAll(a.rebuiltDir()) }

// UseRebuilt moves the member's data into the folder aside, and puts what Rebuild prepared in its place.
func (a Access) UseRebuilt(aside string) error {
	rebuilt := filepath.Join(a.rebuiltDir(), "member")
	if _, err := os.Stat(rebuilt); errors.Is(err, fs.ErrNotExist) {
		return a.DropRebuilt()
	}
	if err := host.MoveAside(a.MemberDir(), filepath.Join(aside, a.MemberDir())); err != nil {
		return err
	}
	// The scratch folder may be on another file system.
	if err := host.MoveAside(rebuilt, a.MemberDir()); err != nil {
		return err
	}
	return a.DropRebuilt()
}

// Applied returns how far the member has applied its log, or "0". It reads the
// metrics, because a member that starts without a quorum serves nothing else.
func (a Access) Applied(ctx context.Context) (string, error) {
	client := a.metrics()
	defer client.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.MetricsURL+"/metrics", http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(io.LimitReader(response.Body, 8<<20)); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), "etcd_server_proposals_applied_total "); ok {
			return value, nil
		}
	}
	return "", fmt.Errorf("%s does not say what etcd has applied", request.URL)
}

// Size returns how many bytes of keys the member has or is receiving.
func (a Access) Size() (size int64) {
	// It only shows progress, so what cannot be read counts as nothing.
	entries, _ := os.ReadDir(filepath.Join(a.MemberDir(), "snap"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}
