// Package cluster coordinates nodes through the Kubernetes API: their shared record, their tokens,
// and the work that they do on each other's Nodes.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

const (
	recordName = "kubetend-cluster"
	// format numbers the record's layout. Adding a field does not change it.
	format = 1
	// keptRemovals bounds the list of removed nodes.
	keptRemovals = 1000
)

// CodeRecord is the problem of a record that this kubetend cannot use.
const CodeRecord problem.Code = "cluster-record-unreadable"

// Record is what a cluster stores about itself. Each field is one key of a
// ConfigMap, so that a release keeps the fields that it does not know.
type Record struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Version is that of the oldest control plane, and Addons that of kube-proxy and CoreDNS.
	Version string `json:"version"`
	Addons  string `json:"addons,omitempty"`
	// Releases has what each server runs.
	Releases map[string]Releases `json:"releases"`
	Target   Target              `json:"target"`
	Shared   config.Shared       `json:"shared"`
	Servers  state.Servers       `json:"servers"`
	Lock     Lock                `json:"turn"`
	// Grow is the ID of the last token that asked for a single-node datastore to be converted to etcd.
	Grow string `json:"grow,omitempty"`
	// Epoch is the last recovery, and Former has the datastore URLs of the voters from before it.
	Epoch  state.Epoch `json:"epoch,omitzero"`
	Former []string    `json:"former"`
	// StaysClear keeps an upgrade from turning on the encryption of Secrets.
	StaysClear bool `json:"staysClear,omitempty"`
	// ClearUntil is when an API server last switched to encrypting Secrets.
	ClearUntil time.Time `json:"clearUntil,omitzero"`
	// Quota is the size in bytes to which etcd's quota has been raised.
	Quota int64 `json:"quota,omitempty"`
	// Removed lists the removed nodes as NAME/INSTANCE. The name is included because a kubelet can label
	// its own Node with any instance.
	Removed []string `json:"removed"`

	// Revision orders the copies of the record.
	Revision uint64 `json:"-"`
}

// Lock is the disruption lock. It never expires, because a holder that has died may have left its
// work half done.
type Lock struct {
	Holder string `json:"holder,omitempty"`
	For    string `json:"for,omitempty"`
}

// TakeLock gives the disruption lock to a node, or says who has it.
func (r *Record) TakeLock(lock Lock) error {
	if r.Lock.Holder != "" && r.Lock.Holder != lock.Holder {
		return &problem.Problem{
			Code: CodeLockHeld, Severity: problem.Error,
			Message: fmt.Sprintf("%s holds the disruption lock, for its %s", r.Lock.Holder, r.Lock.For),
			Remedy:  fmt.Sprintf("let it finish; if it is gone for good, run 'kubetend member remove %s'", r.Lock.Holder),
		}
	}
	r.Lock = lock
	return nil
}

// ReleaseLock frees the disruption lock if the node has it.
func (r *Record) ReleaseLock(name string) {
	if r.Lock.Holder == name {
		r.Lock = Lock{}
	}
}

// Strike removes a node from the record, and lists its instance as removed so that it cannot return.
func (r *Record) Strike(name, instance string) {
	delete(r.Servers, name)
	delete(r.Releases, name)
	r.settleVersions()
	r.ReleaseLock(name)
	// "?" stands for an unknown instance, and matches no Node.
	if instance = cmp.Or(instance, "?"); !r.isRemoved(name, instance) {
		r.Removed = append(r.Removed[max(0, len(r.Removed)+1-keptRemovals):], name+"/"+instance)
	}
}

// HasRemoved reports whether a node of that name has ever been taken out.
func (r Record) HasRemoved(name string) bool {
	return slices.ContainsFunc(r.Removed, func(entry string) bool { return strings.HasPrefix(entry, name+"/") })
}

func (r Record) isRemoved(name, instance string) bool {
	return slices.Contains(r.Removed, name+"/"+instance)
}

// Read returns the record.
func Read(ctx context.Context, api kube.API) (Record, error) {
	stored, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, recordName, metav1.GetOptions{})
	if err != nil {
		return Record{}, fmt.Errorf("read the cluster's record: %w", err)
	}
	return decodeRecord(stored)
}

// Found stores a new cluster's record, and the rights of its nodes.
func Found(ctx context.Context, api kube.API, r Record) error {
	if err := grantRights(ctx, api); err != nil {
		return err
	}
	r.Format = format
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: recordName}, Data: map[string]string{}}
	err := r.encode(stored)
	if err == nil {
		_, err = api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, stored, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("store the cluster's record: %w", err)
	}
	return nil
}

// Forget deletes the record.
func Forget(ctx context.Context, api kube.API) error {
	if err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, recordName, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
		return fmt.Errorf("delete the cluster's record: %w", err)
	}
	return nil
}

// Update changes the record by compare-and-swap, and returns it. It writes
// nothing if change changes nothing.
func Update(ctx context.Context, api kube.API, change func(*Record) error) (r Record, err error) {
	configMaps := api.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	err = retry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: 20 * time.Millisecond, Jitter: 2}, func() error {
		stored, err := configMaps.Get(ctx, recordName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if r, err = decodeRecord(stored); err != nil {
			return err
		}
		if err := change(&r); err != nil {
			return err
		}
		before := maps.Clone(stored.Data)
		if err := r.encode(stored); err != nil || maps.Equal(before, stored.Data) {
			return err
		}
		if stored, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{}); err != nil {
			return err
		}
		r, err = decodeRecord(stored)
		return err
	})
	if err != nil {
		return r, fmt.Errorf("update the cluster's record: %w", err)
	}
	return r, nil
}

func decodeRecord(stored *corev1.ConfigMap) (Record, error) {
	fields := map[string]json.RawMessage{}
	for key, value := range stored.Data {
		fields[key] = json.RawMessage(value)
	}
	var r Record
	data, err := json.Marshal(fields)
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	unreadable := &problem.Problem{Code: CodeRecord, Severity: problem.Error}
	switch {
	case r.Format > format:
		unreadable.Message = fmt.Sprintf("the cluster's record has format %d, and this kubetend reads up to %d", r.Format, format)
		unreadable.Remedy = "install the kubetend that the other nodes have"
		return Record{}, unreadable
	case err != nil || r.ID == "":
		unreadable.Message = "the cluster's record is damaged"
		unreadable.Remedy = "delete the ConfigMap kube-system/" + recordName + ", and run 'kubetend restart' on each control plane"
		return Record{}, unreadable
	}
	if r.Servers == nil {
		r.Servers = state.Servers{}
	}
	r.Addons = cmp.Or(r.Addons, r.Version)
	r.Revision, err = strconv.ParseUint(stored.ResourceVersion, 10, 64)
	return r, err
}

func (r Record) encode(into *corev1.ConfigMap) error {
	if r.Servers == nil {
		r.Servers = state.Servers{}
	}
	var fields map[string]json.RawMessage
	data, err := json.Marshal(r)
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	for key, value := range fields {
		into.Data[key] = string(value)
	}
	return err
}
