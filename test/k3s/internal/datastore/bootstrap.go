package datastore

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/kubetend/kubetend/test/k3s/internal/layout"
)

const bootstrapPrefix = "/bootstrap/"

// Bootstrap is the files that all servers share, by k3s's names for them.
type Bootstrap map[string]File

// File is one of them.
type File struct {
	Timestamp time.Time
	Content   []byte
}

func bootstrapPaths(data layout.Data) map[string]string {
	return map[string]string{
		"ServerCA": data.TLS("server-ca.crt"), "ServerCAKey": data.TLS("server-ca.key"),
		"ClientCA": data.TLS("client-ca.crt"), "ClientCAKey": data.TLS("client-ca.key"),
		"RequestHeaderCA": data.TLS("request-header-ca.crt"), "RequestHeaderCAKey": data.TLS("request-header-ca.key"),
		"ETCDServerCA": data.TLS("etcd/server-ca.crt"), "ETCDServerCAKey": data.TLS("etcd/server-ca.key"),
		"ETCDPeerCA": data.TLS("etcd/peer-ca.crt"), "ETCDPeerCAKey": data.TLS("etcd/peer-ca.key"),
		"ServiceKey": data.TLS("service.key"),
		"PasswdFile": data.Cred("passwd"), "IPSECKey": data.Cred("ipsec.psk"), "EncryptionConfig": data.Cred("encryption-config.json"),
	}
}

// ReadBootstrap returns the files that are on disk.
func ReadBootstrap(data layout.Data) (Bootstrap, error) {
	files := Bootstrap{}
	for name, path := range bootstrapPaths(data) {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files[name] = File{info.ModTime(), content}
	}
	return files, nil
}

// Bare reports whether a folder of the shared files is missing or empty.
func Bare(data layout.Data) bool {
	return slices.ContainsFunc([]string{data.Cred(), data.TLS(), data.TLS("etcd")}, func(dir string) bool {
		files, _ := os.ReadDir(dir)
		return len(files) == 0
	})
}

// Reconcile puts the files on disk, unless one there differs and is newer.
func (b Bootstrap) Reconcile(data layout.Data) error {
	const skew = 3
	if Bare(data) {
		return b.Write(data)
	}
	disk, err := ReadBootstrap(data)
	if err != nil {
		return err
	}
	var newer []string
	for name, file := range b {
		if ours, ok := disk[name]; ok && !bytes.Equal(ours.Content, file.Content) && ours.Timestamp.Unix()-file.Timestamp.Unix() >= skew {
			newer = append(newer, bootstrapPaths(data)[name])
		}
	}
	if len(newer) > 0 {
		slices.Sort(newer)
		return fmt.Errorf("%s newer than datastore and could cause a cluster outage. Remove the file(s) from disk and restart to be recreated from datastore", strings.Join(newer, ", "))
	}
	return b.Write(data)
}

// Write puts the files on disk, with their times.
func (b Bootstrap) Write(data layout.Data) error {
	for name, path := range bootstrapPaths(data) {
		if file, ok := b[name]; ok {
			if err := errors.Join(layout.Write(path, file.Content, 0o600), os.Chtimes(path, file.Timestamp, file.Timestamp)); err != nil {
				return err
			}
		}
	}
	return nil
}

func bootstrapKey(token string) string {
	return fmt.Sprintf("%s%.6x", bootstrapPrefix, sha256.Sum256([]byte(token)))
}

func sealer(token string) (cipher.AEAD, error) {
	key := sha256.Sum256([]byte("key:" + token))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Load returns nil if the datastore has no bootstrap data yet.
func (s Store) Load(ctx context.Context, token string) (Bootstrap, error) {
	files, _, err := s.load(ctx, token)
	return files, err
}

func (s Store) load(ctx context.Context, token string) (files Bootstrap, revision int64, err error) {
	records, err := s.list(ctx, bootstrapPrefix)
	if err != nil || len(records) == 0 {
		return nil, 0, err
	}
	record, ok := records[bootstrapKey(token)]
	if !ok {
		return nil, 0, errors.New("bootstrap data already found and encrypted with different token")
	}
	box, err := sealer(token)
	if err != nil {
		return nil, 0, err
	}
	plain, err := box.Open(nil, nil, record.value, nil)
	if err != nil {
		return nil, 0, fmt.Errorf("decrypt the bootstrap data: %w", err)
	}
	err = json.Unmarshal(plain, &files)
	return files, record.revision, err
}

// Save stores the files on disk under token, in place of those under oldToken.
func (s Store) Save(ctx context.Context, data layout.Data, oldToken, token string) error {
	files, err := ReadBootstrap(data)
	if err != nil {
		return err
	}
	stored, revision, err := s.load(ctx, oldToken)
	if err != nil {
		return err
	}
	if oldToken == token && maps.EqualFunc(files, stored, func(a, b File) bool { return bytes.Equal(a.Content, b.Content) }) {
		return nil
	}
	logrus.Info("Saving cluster bootstrap data to datastore")
	plain, err := json.Marshal(files)
	if err != nil {
		return err
	}
	box, err := sealer(token)
	if err != nil {
		return err
	}
	key, oldKey := bootstrapKey(token), bootstrapKey(oldToken)
	put := clientv3.OpPut(key, string(box.Seal(nil, nil, plain, nil)))
	if key == oldKey {
		return s.change(ctx, key, revision, put)
	}
	if err := s.change(ctx, key, 0, put); err != nil {
		return err
	}
	return s.change(ctx, oldKey, revision, clientv3.OpDelete(oldKey))
}
