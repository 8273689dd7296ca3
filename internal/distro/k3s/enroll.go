package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
)

// This file gets a joining node's credentials before k3s starts. The node can then claim its name
// and its etcd membership first, and undo both without k3s.

// firstLifetime is short enough for k3s to renew a certificate when it starts.
const firstLifetime = 30 * 24 * time.Hour

func authorityFiles() []string {
	return []string{serverCA.cert(), serverCA.key(), clientCA.cert(), clientCA.key(), etcdCA.cert(), etcdCA.key()}
}

func agentCredentials() []string {
	return []string{agentServerCA.cert(), agentClientCA.cert(), kubeletClient.cert(), kubeletClient.key()}
}

// Keys implements [distro.Driver]. The other keys are in the datastore, encrypted with the token.
func (Driver) Keys() (distro.Keys, error) {
	if storedToken() == "" {
		return nil, tokenLost()
	}
	keys := distro.Keys{tokenFile: []byte(storedToken()), keptPassword: []byte(storedPassword())}
	for _, path := range authorityFiles() {
		// A backup is complete without these files, and a joining node reports any that it lacks.
		if data, err := os.ReadFile(path); err == nil {
			keys[path] = data
		}
	}
	return keys, nil
}

// Enroll implements [distro.Driver].
func (Driver) Enroll(ctx context.Context, node distro.Node, t token.Token, api *kube.Connection) (keys distro.Keys, err error) {
	if t.Kind == token.Founder {
		return distro.Keys{serverCA.cert(): t.CAPEM(), serverCA.key(): t.CAKeyPEM()}, nil
	}
	password := cmp.Or(read(joinPassword), rand.Text())
	if node.Founded {
		password = cmp.Or(storedPassword(), password)
	}
	if err := writeSecret(joinPassword, password); err != nil {
		return nil, err
	}
	if node.Config.Role.Votes() {
		keys, err = enrollServer(ctx, t, api)
	} else {
		keys, err = enrollAgent(ctx, t, api, node.Config.Name, password)
	}
	if err != nil {
		return nil, err
	}
	keys[keptPassword] = []byte(password)
	return keys, nil
}

func enrollServer(ctx context.Context, t token.Token, api *kube.Connection) (distro.Keys, error) {
	keys, err := cluster.Keys(ctx, api, t.Grant)
	if err != nil {
		return nil, err
	}
	issue := func(ca keyPair, subject pkix.Name) (pki.Pair, error) {
		return pki.Pair{Cert: keys[ca.cert()], Key: keys[ca.key()]}.IssueClient(subject, firstLifetime)
	}
	admin, errAdmin := issue(clientCA, pkix.Name{CommonName: "system:admin", Organization: []string{"system:masters"}})
	peer, errPeer := issue(etcdCA, pkix.Name{CommonName: "etcd-client"})
	keys[etcdClient.cert()], keys[etcdClient.key()] = peer.Cert, peer.Key
	var errToken error
	keys[tokenFile], errToken = pinned(keys[serverCA.cert()], "server:"+string(keys[tokenFile]))
	keys[adminConfig], err = pki.NewKubeconfig(api.URL, keys[serverCA.cert()], clientcmdapi.AuthInfo{ClientCertificateData: admin.Cert, ClientKeyData: admin.Key})
	return keys, errors.Join(errAdmin, errPeer, errToken, err)
}

func enrollAgent(ctx context.Context, t token.Token, api *kube.Connection, name, password string) (distro.Keys, error) {
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	signingRequest, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	keys := distro.Keys{kubeletClient.key(): keyPEM}
	for _, path := range []string{agentServerCA.cert(), agentClientCA.cert(), kubeletClient.cert()} {
		method, body := http.MethodGet, []byte(nil)
		if path == kubeletClient.cert() {
			method, body = http.MethodPost, signingRequest
		}
		request, err := http.NewRequestWithContext(ctx, method, api.URL+"/v1-k3s/"+filepath.Base(path), bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		request.Header.Set("k3s-Node-Name", name)
		request.Header.Set("k3s-Node-Password", password)
		if keys[path], err = exchange(api.HTTP, request); err != nil {
			return nil, health.Failing("the cluster has not given the node its credentials", err.Error(),
				"if another host has had the name, wait a minute, or run 'kubetend member remove "+name+"' on a control plane")
		}
	}
	keys[tokenFile], err = pinned(keys[agentServerCA.cert()], t.Bearer())
	return keys, err
}

// pinned returns k3s's secure form of a token, which it sends only to a server with that CA.
func pinned(ca []byte, credentials string) ([]byte, error) {
	chain, err := cert.ParseCertsPEM(ca)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	// Of a bundle, only the root counts.
	for root, i := chain[0], 0; len(chain) > 1 && i < len(chain); i++ {
		if at := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return root.CheckSignatureFrom(c) == nil }); at >= 0 {
			root = chain[at]
		}
		ca = root.Raw
	}
	return fmt.Appendf(nil, "K10%x::%s", sha256.Sum256(ca), credentials), nil
}

// exchange calls one of k3s's own endpoints.
func exchange(client *http.Client, request *http.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(request.Context(), time.Minute)
	defer cancel()
	response, err := client.Do(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s: %.300s", request.URL, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// installKeys writes the keys, but keeps any file that k3s has created since.
func installKeys(keys distro.Keys) (err error) {
	for _, path := range slices.Concat(authorityFiles(), agentCredentials(), []string{etcdClient.cert(), etcdClient.key(), adminConfig}) {
		if keys[path] != nil && read(path) == "" {
			err = errors.Join(err, durable.MkdirAll(filepath.Dir(path), 0o700), durable.WriteFile(path, keys[path], 0o600))
		}
	}
	if keys[kubeletClient.cert()] != nil {
		err = errors.Join(err, keepAgentCredentials())
	}
	return err
}

// keepAgentCredentials copies an agent's credentials, in case the power fails while k3s rewrites
// them at start. Once the token has expired, the node cannot reconnect without them.
func keepAgentCredentials() error { return copyAgentCredentials(agentDir, keptAgentDir) }

func restoreAgentCredentials() error {
	if soundAgentCredentials(agentDir) != nil {
		return nil
	}
	return copyAgentCredentials(keptAgentDir, agentDir)
}

func agentLockedOut() bool {
	return soundAgentCredentials(agentDir) == nil && soundAgentCredentials(keptAgentDir) == nil
}

func copyAgentCredentials(from, to string) (err error) {
	for name, data := range soundAgentCredentials(from) {
		err = errors.Join(err, durable.WriteFile(filepath.Join(to, name), data, 0o600))
	}
	return err
}

// soundAgentCredentials returns the credentials in dir by file name, or nil unless all are valid.
func soundAgentCredentials(dir string) map[string][]byte {
	files := map[string][]byte{}
	for _, path := range agentCredentials() {
		files[filepath.Base(path)], _ = os.ReadFile(filepath.Join(dir, filepath.Base(path))) // A missing file fails the checks below.
	}
	get := func(path string) []byte { return files[filepath.Base(path)] }
	_, errPair := pki.Pair{Cert: get(kubeletClient.cert()), Key: get(kubeletClient.key())}.Verify(get(agentClientCA.cert()))
	if _, err := cert.ParseCertsPEM(get(agentServerCA.cert())); err != nil || errPair != nil {
		return nil
	}
	return files
}

// FreeName implements [distro.NameKeeper].
func (Driver) FreeName(ctx context.Context, api *kube.Connection, name string) (bool, error) {
	err := api.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, name+".node-password.k3s", metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("delete the node password of %s: %w", name, err)
	}
	return err == nil, nil
}
