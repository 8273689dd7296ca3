package kubeadm

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
)

const encryptionFlag = "encryption-provider-config"

type encryptionConfiguration struct {
	metav1.TypeMeta
	Resources []encryptedResource `json:"resources"`
}

type encryptedResource struct {
	Resources []string `json:"resources"`
	// The first provider writes; all of them read.
	Providers []provider `json:"providers"`
}

type provider struct {
	Secretbox *secretbox `json:"secretbox,omitempty"`
	Identity  *struct{}  `json:"identity,omitempty"`
}

type secretbox struct {
	Keys []secretKey `json:"keys"`
}

type secretKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// addEncryption gives the API server the key even while encryption is off. Every server can then
// read what another has written, and the setting can change on one server at a time, in either
// direction.
func (t tree) addEncryption(node distro.Node, live tree, inUse bool) error {
	box, err := live.encryptionKeys()
	if err != nil {
		if inUse {
			return err
		}
		box = &secretbox{Keys: []secretKey{{Name: "key1", Secret: make([]byte, 32)}}}
		rand.Read(box.Keys[0].Secret)
	}
	return t.setEncryption(box, node.Config.Secrets.EncryptAtRest)
}

// deriveEncryption derives a missing encryption key from the service account key, so that control
// planes that are adopted one by one get the same key.
func (t tree) deriveEncryption() error {
	if _, err := t.encryptionKeys(); err == nil {
		return nil
	}
	secret, err := t.derivedKey()
	if err != nil {
		return err
	}
	return t.setEncryption(&secretbox{Keys: []secretKey{{Name: "key1", Secret: secret}}}, false)
}

func (t tree) derivedKey() ([]byte, error) {
	return hkdf.Key(sha256.New, t[serviceAccountKey], nil, "kubetend: encryption of Secrets", 32)
}

// MayEncrypt implements [distro.Encrypter]. A derived key means that the cluster was adopted, even
// on a node that joined later.
func (Driver) MayEncrypt(node distro.Node) bool {
	live := readLive()
	box, err := live.encryptionKeys()
	derived, errDerived := live.derivedKey()
	return err == nil && errDerived == nil && !bytes.Equal(box.Keys[0].Secret, derived) && encryptionFileOf(node) == encryptionFile
}

// encryptionFileOf returns the API server's encryption config file, which may be the operator's own.
func encryptionFileOf(node distro.Node) string {
	return clusterDocument(node).APIServer.ExtraArgs.get(encryptionFlag)
}

func (t tree) encrypts() bool {
	var c encryptionConfiguration
	return json.Unmarshal(t[encryptionFile], &c) == nil && len(c.Resources) > 0 && len(c.Resources[0].Providers) > 0 && c.Resources[0].Providers[0].Secretbox != nil
}

func (t tree) setEncryption(box *secretbox, on bool) (err error) {
	providers := []provider{{Secretbox: box}, {Identity: &struct{}{}}}
	if !on {
		slices.Reverse(providers)
	}
	t[encryptionFile], err = json.MarshalIndent(encryptionConfiguration{
		TypeMeta:  metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration"},
		Resources: []encryptedResource{{Resources: []string{"secrets"}, Providers: providers}},
	}, "", "  ")
	return err
}

func (t tree) encryptionKeys() (*secretbox, error) {
	var c encryptionConfiguration
	if json.Unmarshal(t[encryptionFile], &c) == nil && len(c.Resources) > 0 {
		for _, p := range c.Resources[0].Providers {
			if p.Secretbox != nil && len(p.Secretbox.Keys) > 0 {
				return p.Secretbox, nil
			}
		}
	}
	return nil, &problem.Problem{
		Code: distro.CodeEncryptionKey, Severity: problem.Error,
		Message: encryptionFile + " is missing or damaged",
		Remedy:  "put it back from a backup; without its key the stored Secrets cannot be read",
	}
}
