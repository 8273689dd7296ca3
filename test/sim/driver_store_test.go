package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/distro"
)

const (
	dataDir    = "/var/lib/etcd"
	memberDir  = dataDir + "/member"
	sqliteFile = "/var/lib/k3s/state.db"
)

func databaseOf(replicated bool) string {
	if replicated {
		return memberDir + "/db"
	}
	return sqliteFile
}

func (d driver) replicated(node distro.Node) bool { return !d.k3s || node.Cluster.Replicated }

func memberOf(node distro.Node) peer {
	at := func(port uint16) string { return "https://" + netip.AddrPortFrom(node.Addresses[0], port).String() }
	return peer{name: node.Config.Name, url: at(2379), peerURL: at(2380)}
}

func (d driver) Datastore(node distro.Node) etcd.Access {
	if !d.replicated(node) {
		return etcd.Access{}
	}
	own := memberOf(node)
	return etcd.Access{
		Local: "https://127.0.0.1:2379", URL: own.url, PeerURL: own.peerURL, MetricsURL: "http://127.0.0.1:2381",
		DataDir: dataDir, Election: 5 * time.Second, Network: etcdNetwork{d.process},
	}
}

// store implements [distro.Store].
type store struct {
	driver
	node distro.Node
	// database is the file in use, and unit what is moved when that is replaced.
	database, unit string
}

func (d driver) Store(node distro.Node) distro.Store { return d.storeOf(node, d.replicated(node)) }

func (d driver) storeOf(node distro.Node, replicated bool) store {
	if replicated {
		return store{d, node, databaseOf(true), memberDir}
	}
	return store{d, node, sqliteFile, sqliteFile}
}

func (s store) Folder() string  { return filepath.Dir(s.unit) }
func (s store) rebuilt() string { return s.unit + ".rebuilt" }

// contentsIn returns what a database or a snapshot holds now.
func (p *process) contentsIn(path string) (data *contents, err error) {
	err = p.observe(func() error {
		index, ok := decode[int](p.host.disk.read(path))
		if !ok {
			return errors.New(path + " is no database")
		}
		data = p.replicas[index].data
		return nil
	})
	return data, err
}

func (s store) Snapshot(_ context.Context, path string) (int64, error) {
	var file []byte
	err := s.observe(func() error {
		if s.unit == memberDir && s.replicaOf(s.host) == nil {
			return errRefused
		}
		return nil
	})
	data, errData := s.contentsIn(s.database)
	if err = cmp.Or(err, errData); err != nil {
		return 0, err
	}
	s.locked(func() { file = s.addReplica(replica{data: data}) })
	return data.revision, s.files().Replace(path, bytes.NewReader(file), 0o600)
}

func (s store) Rebuild(_ context.Context, snapshot, _, seed string, lift uint64) (int64, error) {
	data, err := s.contentsIn(cmp.Or(snapshot, s.database))
	if err != nil {
		return 0, err
	}
	return data.revision, s.build(data, seed, lift)
}

func (s store) build(from *contents, seed string, lift uint64) error {
	if err := s.DropRebuilt(); err != nil {
		return err
	}
	var file []byte
	s.locked(func() {
		r := s.loneReplica(from, memberOf(s.node))
		// Only a restore or a recovery, which an operator asks for, lifts it so far.
		if r.data.revision += int64(lift); lift >= etcd.EpochLift {
			r.data.lineage = seed
		}
		file = s.addReplica(r)
	})
	return s.files().WriteFile(s.rebuilt()+strings.TrimPrefix(s.database, s.unit), file, 0o600)
}

func (s store) DropRebuilt() error { return s.files().RemoveAll(s.rebuilt()) }

func (s store) UseRebuilt(aside string) error {
	if !s.files().Exists(s.rebuilt()) {
		return nil
	}
	s.locked(func() {
		if s.replicaOf(s.host) != nil {
			s.violate("the data of %s is replaced while its datastore runs", s.host.name)
		}
	})
	if err := (storage{s.process}).SetAside([]string{s.unit}, aside); err != nil {
		return err
	}
	return s.files().Move(s.rebuilt(), s.unit)
}

func (s store) Damage(context.Context) (string, error) {
	if _, err := s.contentsIn(s.database); err != nil {
		return err.Error(), nil //nolint:nilerr // That is the damage.
	}
	return "", nil
}

// Seed implements [distro.Seeder].
func (d kubeadmDriver) Seed(_ context.Context, node distro.Node) error {
	if d.files().Exists(memberDir) {
		return nil
	}
	d.locked(func() { d.checkFounding(d.host) })
	s := d.storeOf(node, true)
	if err := s.build(nil, "", 0); err != nil {
		return err
	}
	return s.UseRebuilt("")
}

// Convert implements [distro.Converter].
func (d k3sDriver) Convert(_ context.Context, node distro.Node, aside string) error {
	data, err := d.contentsIn(sqliteFile)
	if err != nil {
		return err
	}
	s := d.storeOf(node, true)
	if err := s.build(data, "", etcd.SmallLift); err != nil {
		return err
	}
	return s.UseRebuilt(aside)
}

func (d k3sDriver) UndoConversion(aside string) error {
	return errors.Join(d.storeOf(distro.Node{}, true).DropRebuilt(), storage{d.process}.SetAside([]string{memberDir}, aside))
}

func (d k3sDriver) FinishConversion(aside string) error {
	return storage{d.process}.SetAside([]string{sqliteFile}, aside)
}
