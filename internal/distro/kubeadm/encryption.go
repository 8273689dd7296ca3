package kubeadm

import (
	"crypto/rand"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/problem"
)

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

// encrypts reports whether the API server gets the encryption file. Once there
// is a key it always does, so that neither turning encryption off nor undoing
// the change that turned it on leaves a Secret unreadable.
func encrypts(site distro.Site) bool {
	return site.Config.Secrets.EncryptAtRest || site.Founded && exists(encryptionFile)
}

func (t tree) addEncryption(site distro.Site, live tree) (err error) {
	if !encrypts(site) {
		return nil
	}
	box := &secretbox{Keys: []secretKey{{Name: "key1", Secret: make([]byte, 32)}}}
	rand.Read(box.Keys[0].Secret)
	if site.Founded && (exists(encryptionFile) || apiServerUsesKey()) {
		if box, err = live.encryptionKeys(); err != nil {
			return err
		}
	}
	providers := []provider{{Secretbox: box}, {Identity: &struct{}{}}}
	if !site.Config.Secrets.EncryptAtRest {
		slices.Reverse(providers)
	}
	t[encryptionFile], err = json.MarshalIndent(encryptionConfiguration{
		TypeMeta:  metav1.TypeMeta{APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration"},
		Resources: []encryptedResource{{Resources: []string{"secrets"}, Providers: providers}},
	}, "", "  ")
	return err
}

func apiServerUsesKey() bool {
	pod, err := parseManifest(readTree(manifestOf(apiServer))[manifestOf(apiServer)])
	return err == nil && pod.flag("encryption-provider-config") == encryptionFile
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
		Code: CodeEncryptionKey, Severity: problem.Error,
		Message: encryptionFile + " is missing or damaged",
		Remedy:  "put it back from a backup; without its key the stored Secrets cannot be read",
	}
}
