package ops

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// This file turns a backup into the journal entry of its restore.

// CodeRestoreRefused is the problem of an intact backup that does not fit this host.
const CodeRestoreRefused problem.Code = "restore-refused"

// The files of an unpacked backup.
const (
	unpackedDatastore = "datastore.db"
	unpackedContents  = "contents.json"
)

// Unpack verifies and decrypts a backup into a local folder, so that the
// restore needs neither its key nor its medium. It returns the folder's name.
func Unpack(e Env, r io.Reader, identities []age.Identity) (name string, err error) {
	name = token.NewID()
	dir := filepath.Join(layout.RestoreDir, name)
	if err = errors.Join(DropUnpacked(e), e.Disk.MkdirAll(dir, 0o700)); err == nil {
		err = unpack(e.Disk, r, identities, dir)
	}
	if err != nil {
		return "", errors.Join(err, e.Disk.RemoveAll(dir))
	}
	return name, nil
}

// DropUnpacked removes the unpacked backups that interrupted commands have left, because they are not encrypted.
func DropUnpacked(e Env) error {
	st := e.Store.Get()
	left, err := e.Disk.ReadDir(layout.RestoreDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range left {
		if dir := filepath.Join(layout.RestoreDir, entry.Name()); dir != st.Restore.Unpacked && dir != st.Operation.Unpacked {
			err = errors.Join(err, e.Disk.RemoveAll(dir))
		}
	}
	return err
}

func unpack(disk durable.Disk, r io.Reader, identities []age.Identity, dir string) error {
	datastore, err := disk.Create(filepath.Join(dir, unpackedDatastore), 0o600)
	if err != nil {
		return err
	}
	contents, err := backup.Read(r, identities, datastore)
	if err = errors.Join(err, datastore.Sync(), datastore.Close()); err != nil {
		return err
	}
	data, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(dir, unpackedContents), data, 0o600)
}

// IntendRestore records the request to restore what Unpack has returned.
func IntendRestore(e Env, name, bundle string, input desired.Input) error {
	dir := filepath.Join(layout.RestoreDir, name)
	if e.Store.Get().Restore.Unpacked == dir {
		return nil
	}
	var contents backup.Contents
	data, err := e.Disk.ReadFile(filepath.Join(dir, unpackedContents))
	if err == nil {
		err = json.Unmarshal(data, &contents)
	}
	if err != nil {
		return fmt.Errorf("read the unpacked backup: %w", err)
	}
	entry, err := PlanRestore(e, contents, bundle, input)
	if entry.Unpacked = dir; err != nil {
		return errors.Join(err, DropUnpacked(e))
	}
	return e.Store.Update(func(s *state.State) { s.Restore = entry })
}

func refuseRestore(message, remedy string) error {
	return &problem.Problem{Code: CodeRestoreRefused, Severity: problem.Error, Message: message, Remedy: remedy}
}

// PlanRestore returns the entry of a restore, or why there can be none. As in a
// join, the cluster's settings come with the cluster, and the rest from the input.
func PlanRestore(e Env, contents backup.Contents, bundle string, input desired.Input) (entry state.Operation, err error) {
	var was state.Life
	if err := json.Unmarshal(contents.Files[backups.NodeFile], &was); err != nil || was.Cluster.ID == "" {
		return entry, refuseRestore("the backup does not describe a node", "use another")
	}
	st := e.Store.Get()
	d := e.Desired.Weigh(input, st)
	if !d.Known {
		d.Settings = desired.SettingsOf(input, st)
	}
	if err := checkRestore(e, st, d, was); err != nil {
		return entry, err
	}
	parts, err := restoredParts(e, was.Node.Parts(), bundle)
	if err != nil {
		return entry, err
	}

	entry = state.Operation{Record: state.Record{Name: string(lifecycle.DoRestore)}, Target: d.Settings, Bundle: bundle, Keys: map[string][]byte{}}
	cfg := &entry.Target.Config
	cfg.Role = config.ControlPlane
	if *cfg, err = cfg.In(was.Cluster.Shared); err != nil {
		return entry, err
	}
	if entry.Target.SetParts(parts); cfg.Name == "" {
		if cfg.Name, err = desired.DefaultName(e.Host, *cfg); err != nil {
			return entry, err
		}
	}
	var own state.Membership
	if st.Cluster.ID == was.Cluster.ID {
		own = st.Cluster
	}
	instance := token.NewID()
	entry.Cluster = state.Membership{
		ID: was.Cluster.ID, Instance: instance, Shared: was.Cluster.Shared, Replicated: was.Cluster.Replicated,
		Epoch: max(was.Cluster.Epoch, own.Epoch) + 1, EpochID: cluster.NewEpochID(time.Now(), instance), Former: cluster.FormerVoters(own, was.Cluster),
	}
	// The backup may be from before Secrets were encrypted.
	wanted := d.Asked.Secrets.EncryptAtRest || own.ID != "" && st.Node.Config.Secrets.EncryptAtRest
	if _, can := e.Drivers.Of(*cfg).(distro.Encrypter); can && wanted && !cfg.Secrets.EncryptAtRest {
		cfg.Secrets.EncryptAtRest = true
		entry.Cluster.Shared, entry.Cluster.ClearUntil = cfg.Shared(), time.Now().UTC()
	}
	// Adding the backup's age makes a later restore of it, on another host, start
	// at a higher revision than an earlier one.
	const writesPerSecond = 1000
	seconds := max(0, time.Since(contents.Manifest.Created).Seconds())
	entry.Lift = uint64(entry.Cluster.Epoch-was.Cluster.Epoch)*etcd.EpochLift + uint64(seconds*writesPerSecond)
	entry.Binding = st.Node.Stage != state.Member || st.Restore.Name != ""
	for name, key := range contents.Files {
		if path, ok := strings.CutPrefix(name, backups.KeysDir); ok {
			entry.Keys[path] = key
		}
	}
	return entry, nil
}

func checkRestore(e Env, st state.State, d desired.Config, was state.Life) error {
	switch have := Observe(e, st, d); {
	case have.Standing == lifecycle.Stateless, have.Pending == lifecycle.DoRebuild:
		return &problem.Problem{
			Code: state.CodeDamaged, Severity: problem.Error, Message: "kubetend's state has been lost, and is not rebuilt yet",
			Remedy: "wait for that; if the node cannot start, run 'kubetend reset', which sets its data aside, and restore then",
		}
	case have.Standing == lifecycle.Foreign:
		return Refusal(e, st, d, have)
	case was.Node.Config.Distribution != d.Config.Distribution:
		return refuseRestore(fmt.Sprintf("the backup is of %s, and this node runs %s", was.Node.Config.Distribution, d.Config.Distribution), "set distribution")
	case cmp.Or(d.Asked.Role, config.ControlPlane) != config.ControlPlane || st.Node.HasCluster() && !st.Node.Config.Role.Votes():
		return refuseRestore("only a control plane can restore a backup", "run it on one, or on an empty host")
	case st.Cluster.Others && st.Cluster.Belongs() && st.Cluster.ID != was.Cluster.ID:
		return refuseRestore("the backup is of another cluster than the one that this node shares with others", "run 'kubetend leave' first")
	case d.Token.Kind != "" && d.Token.Cluster != was.Cluster.ID:
		return refuseRestore("this node has a token for another cluster than the backup's, and would join that cluster", "take it out of the config, or run 'kubetend reset' first")
	}
	return nil
}

// restoredParts uses the backup's version, or the bundle's if that is compatible.
func restoredParts(e Env, was state.Parts, path string) (state.Parts, error) {
	version := was.ControlPlane
	if path != "" {
		manifest, err := e.Artifacts.Inspect(path)
		if err != nil {
			return was, err
		}
		if version = manifest.Version; release.MinorsAhead(version, was.ControlPlane) != 0 && version != was.Datastore ||
			config.DistributionOf(version) != config.DistributionOf(was.ControlPlane) {
			return was, refuseRestore(fmt.Sprintf("the backup is of Kubernetes %s, and the bundle holds %s", was.ControlPlane, version), "give it the bundle of "+was.ControlPlane)
		}
	}
	parts := state.Parts{}.With(version)
	if release.MinorsAhead(was.Datastore, version) > 0 {
		parts.Datastore = was.Datastore
	}
	return parts, nil
}
