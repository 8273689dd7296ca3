package backup

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Reason is why a backup was made.
type Reason string

// The reasons, besides those that Before returns.
const (
	Manual    Reason = "manual"
	Scheduled Reason = "scheduled"
)

// Before is the reason of a backup that precedes an operation.
func Before(operation string) Reason { return Reason("before-" + operation) }

// Entry is what a backup's name and size tell of it.
type Entry struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Cluster is the beginning of the cluster's ID.
	Cluster   string    `json:"cluster"`
	Created   time.Time `json:"created"`
	Reason    Reason    `json:"reason"`
	Encrypted bool      `json:"encrypted"`
	Size      int64     `json:"size"`
}

const timeLayout = "20060102T150405Z"

var namePattern = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*)-([a-z0-9]{1,8})-(\d{8}T\d{6}Z)-([a-z-]+)\.tar\.zst(\.age)?$`)

func nameOf(m Manifest, encrypted bool) string {
	name := fmt.Sprintf("%s-%.8s-%s-%s.tar.zst", m.Node, m.Cluster, m.Created.UTC().Format(timeLayout), m.Reason)
	if encrypted {
		return name + ".age"
	}
	return name
}

// ParseName reports false for a name that kubetend has not made.
func ParseName(name string) (Entry, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Entry{}, false
	}
	created, err := time.Parse(timeLayout, parts[3])
	return Entry{Name: name, Node: parts[1], Cluster: parts[2], Created: created, Reason: Reason(parts[4]), Encrypted: parts[5] != ""}, err == nil
}

// Entries are backups, the oldest first.
type Entries []Entry

// Of returns the backups that one node made of one cluster. If a host is wiped and creates a new
// cluster, the new backups must not make those of the old cluster expire.
func (list Entries) Of(node, cluster string) Entries {
	return slices.DeleteFunc(slices.Clone(list), func(e Entry) bool { return e.Node != node || !strings.HasPrefix(cluster, e.Cluster) })
}

// Has reports whether the list has a backup with this name.
func (list Entries) Has(name string) bool {
	return slices.ContainsFunc(list, func(e Entry) bool { return e.Name == name })
}

// Merge returns the backups of both lists.
func (list Entries) Merge(other Entries) Entries {
	all := slices.Concat(list, other)
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })
	return slices.CompactFunc(all, func(a, b Entry) bool { return a.Name == b.Name })
}

// Expired returns the automatic backups beyond the newest keep for each reason. Backups dated in the
// future do not count; otherwise each new backup would expire at once after the clock was set back.
func (list Entries) Expired(keep int, now time.Time) (expired Entries) {
	seen := map[Reason]int{}
	for _, e := range slices.Backward(list) {
		if e.Reason != Manual && !e.Created.After(now) {
			if seen[e.Reason]++; seen[e.Reason] > max(keep, 1) {
				expired = append(expired, e)
			}
		}
	}
	slices.Reverse(expired)
	return expired
}
