package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
)

// This file keeps the token and the node password.

// read returns a file's trimmed content, or "" if it cannot be read.
func read(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func writeSecret(path, secret string) error {
	return durable.WriteFile(path, []byte(strings.TrimSpace(secret)+"\n"), 0o600)
}

// tokenIn reads a token, and strips the CA hash from a server's token.
func tokenIn(path string) string {
	text := read(path)
	if _, secret, found := strings.Cut(text, "::server:"); found && strings.HasPrefix(text, "K10") {
		return secret
	}
	return text
}

// storedToken prefers k3s's own copy, which 'k3s token rotate' changes.
func storedToken() string {
	if host.Exists(rotationFile) || !strings.Contains(read(serverToken), "::server:") {
		return tokenIn(tokenFile)
	}
	return untruncated(tokenIn(serverToken), tokenIn(tokenFile))
}

func storedPassword() string { return untruncated(read(keptPassword), read(passwordFile)) }

// untruncated returns the first copy of a secret, or the second if the first is a truncated form of it.
func untruncated(first, second string) string {
	if strings.HasPrefix(second, first) {
		return second
	}
	return first
}

// installSecrets writes the token and the node password before k3s first runs. k3s would not sync
// the ones that it generates, and neither can be replaced if lost.
func installSecrets(node distro.Node) error {
	token := cmp.Or(string(node.Keys[tokenFile]), storedToken(), string(node.Config.K3s.Token), rand.Text())
	password := cmp.Or(string(node.Keys[keptPassword]), storedPassword(), rand.Text())
	return errors.Join(writeSecret(tokenFile, token), writeSecret(keptPassword, password), writeSecret(passwordFile, password))
}

const restoreRemedy = "put it back, or run 'kubetend backup restore'"

func tokenLost() error {
	return &problem.Problem{
		Code: CodeTokenLost, Severity: problem.Error, Remedy: restoreRemedy,
		Message: "the token that opens the datastore is neither in " + tokenFile + " nor in " + serverToken,
	}
}

// Rotates implements [distro.Rotator].
func (Driver) Rotates(from, to config.Config) bool {
	return to.Role.Votes() && to.K3s.Token != "" && to.K3s.Token != from.K3s.Token
}

// Rotate implements [distro.Rotator].
func (Driver) Rotate(ctx context.Context, node distro.Node, to config.Config) (bool, error) {
	old, next := tokenIn(tokenFile), string(to.K3s.Token)
	if old == next {
		return false, nil
	}
	if node.PeerAPIs() != nil {
		return false, &problem.Problem{
			Code: CodeTokenFixed, Severity: problem.Error,
			Message: "k3s.token cannot change while the cluster has other servers, which would not start again", Remedy: "change it back",
		}
	}
	if err := writeSecret(rotationFile, old+"\n"+next); err != nil {
		return false, err
	}
	// k3s refuses until its own controllers are up, which is after the API.
	err := health.Waiter{StallTimeout: time.Minute, Waiting: func(string, problem.List) {}}.Until(ctx, func(ctx context.Context) error {
		if err := putToken(ctx, node, old, next); err != nil {
			return health.Failing("k3s has not rotated its token", err.Error(), remedy)
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	if err := errors.Join(durable.SyncFS(serverDir), writeSecret(tokenFile, next)); err != nil {
		return false, err
	}
	return true, durable.Remove(rotationFile)
}

// putToken does what 'k3s token rotate' does, which takes the new token only as an argument.
func putToken(ctx context.Context, node distro.Node, old, next string) error {
	roots, errRoots := cert.NewPool(serverCA.cert())
	body, errBody := json.Marshal(struct {
		NewToken string `json:"newToken"`
	}{next})
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "https://"+node.LocalAPI()+"/v1-k3s/token", bytes.NewReader(body))
	if err := errors.Join(errRoots, errBody, err); err != nil {
		return err
	}
	request.SetBasicAuth("server", old)
	client := health.NewClient(&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12})
	defer client.CloseIdleConnections()
	_, err = exchange(client, request)
	return err
}

// tryOtherToken recovers from an interrupted rotation. k3s changes its files before its datastore,
// so only a start shows which token opens the datastore. Each start therefore switches tokens.
func tryOtherToken() error {
	old, next, cut := strings.Cut(read(rotationFile), "\n")
	if !cut {
		return nil
	}
	if tokenIn(tokenFile) == next {
		next = old
	}
	return errors.Join(durable.Remove(credDir+"/passwd"), durable.Remove(serverToken), writeSecret(tokenFile, next))
}

// settleToken stops the switching of tokens once k3s serves with the token that it was given.
func settleToken() error {
	if tokenIn(serverToken) != tokenIn(tokenFile) {
		return nil
	}
	return durable.Remove(rotationFile)
}

// SecretFiles lists the files whose secrets can be recognised only by their exact values.
func SecretFiles() []string {
	return []string{
		tokenFile, serverToken, serverDir + "/agent-token", rotationFile,
		passwordFile, keptPassword, joinPassword, credDir + "/encryption-config.json",
	}
}
