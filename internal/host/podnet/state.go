package podnet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// What the plugins and the runtime keep on disk, without ever syncing it.
const (
	resultsDir  = "/var/lib/cni/results"
	networksDir = "/var/lib/cni/networks"
	leasesDir   = networksDir + "/" + networkName
)

const (
	lockTimeout  = 10 * time.Second
	lockInterval = 20 * time.Millisecond
)

// Scrub removes the damaged CNI files that a power cut leaves, which keep pods
// from being torn down and leak addresses. It also releases the leases of
// kubetend's network from earlier boots. It is safe while pods run.
func Scrub() error {
	errs := []error{removeFiles(resultsDir, func(_ string, data []byte) bool { return !json.Valid(data) })}
	networks, err := readDir(networksDir)
	errs = append(errs, err)
	for _, network := range networks {
		if network.IsDir() {
			dir := filepath.Join(networksDir, network.Name())
			errs = append(errs, withLeases(dir, func() error { return scrubLeases(dir) }))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("clear damaged CNI files: %w", err)
	}
	return nil
}

// withLeases calls do under host-local's own lock, so that no lease is half written.
func withLeases(dir string, do func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		return fmt.Errorf("wait for host-local to release %s: %w", lock.Path(), err)
	}
	return errors.Join(do(), lock.Unlock())
}

func scrubLeases(dir string) error {
	// The plugin makes the bridge before it takes a lease, so without the bridge
	// no lease is in use. Unlike file times, that holds whatever the clock does.
	bridge, err := findLink(Bridge)
	if err != nil {
		return err
	}
	allStale := (dir == leasesDir || filepath.Base(dir) == flannelNetwork) && bridge == nil
	return removeFiles(dir, func(name string, data []byte) bool {
		return isLease(name) && (allStale || leaseHolder(data) == "")
	})
}

// removeAttachments removes what the plugins and the runtime keep for each pod
// of the network. The files go last, as they say whose the rules are.
func removeAttachments(ctx context.Context, network string) error {
	leases := filepath.Join(networksDir, network)
	containers := map[string]bool{}
	err := errors.Join(
		eachFile(leases, func(name string, data []byte) error {
			if isLease(name) {
				containers[leaseHolder(data)] = true
			}
			return nil
		}),
		eachFile(resultsDir, func(_ string, data []byte) error {
			if r := parseResult(data); r.NetworkName == network {
				containers[r.ContainerID] = true
			}
			return nil
		}),
	)
	if err != nil {
		return err
	}
	delete(containers, "")
	if err := removePortMaps(ctx, network, containers); err != nil {
		return err
	}
	// By container, to include the results of the runtime's loopback network.
	err = removeFiles(resultsDir, func(name string, data []byte) bool {
		return containers[parseResult(data).ContainerID] || strings.HasPrefix(name, network+"-") && !json.Valid(data)
	})
	return errors.Join(err, host.RemoveTree(leases))
}

// result is the part of a cached CNI result that says whose it is.
type result struct {
	ContainerID string `json:"containerId"`
	NetworkName string `json:"networkName"`
}

// parseResult returns the zero result for a damaged file.
func parseResult(data []byte) result {
	var r result
	if json.Unmarshal(data, &r) != nil {
		return result{}
	}
	return r
}

// isLease tells leases, which are named by their address, from host-local's other files.
func isLease(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

// leaseHolder returns the container's ID, or nothing if the lease is damaged.
func leaseHolder(data []byte) string {
	if bytes.IndexByte(data, 0) >= 0 { // some file systems keep the size and lose the content
		return ""
	}
	id, _, _ := strings.Cut(string(data), "\n")
	return strings.TrimSpace(id)
}

func removeFiles(dir string, doomed func(name string, data []byte) bool) error {
	return eachFile(dir, func(name string, data []byte) error {
		if !doomed(name, data) {
			return nil
		}
		return durable.Remove(filepath.Join(dir, name))
	})
}

func eachFile(dir string, do func(name string, data []byte) error) error {
	entries, err := readDir(dir)
	errs := []error{err}
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err == nil {
			err = do(entry.Name(), data)
		}
		if !errors.Is(err, fs.ErrNotExist) { // its pod went meanwhile
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// readDir takes a missing folder for an empty one.
func readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}
