// Package invitation delivers a join token to nodes that have only a shared secret. The token is
// encrypted with the secret and served to anyone. Decrypting it authenticates its maker, and so the
// CA that it pins, before any secret is sent.
package invitation

import (
	"context"
	"crypto/cipher"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/crypto/argon2"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	urlPath = "/static/kubetend-invitation"
	// File is where k3s serves the invitation from.
	File = "/var/lib/rancher/k3s/server" + urlPath

	// MaxSize is the largest size of an invitation, in bytes.
	MaxSize = token.MaxSize + 1024

	fetchTimeout = 10 * time.Second
)

// An invitation is the header, the salt and the sealed token. The header implies the cipher and the
// cost of key derivation, so that a server cannot raise the cost.
const (
	header   = "kubetend invitation 1\n"
	saltSize = 16
)

// Key is what the nodes of one cluster share.
type Key struct {
	Cluster string
	Secret  config.Secret
}

// cipher is slow on purpose: anyone who reaches the API can try guesses at the secret.
func (k Key) cipher(salt []byte) (cipher.AEAD, error) {
	const passes, memoryKiB, threads = 3, 64 << 10, 4
	return chacha20poly1305.New(argon2.IDKey([]byte(k.Secret), salt, passes, memoryKiB, threads, chacha20poly1305.KeySize))
}

// Seal returns the invitation that holds a token.
func (k Key) Seal(t token.Token) ([]byte, error) {
	text, err := t.Encode()
	if err != nil {
		return nil, err
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	aead, err := k.cipher(salt)
	if err != nil {
		return nil, err
	}
	// Each salt gives a key that is used once, so the nonce may be zero.
	return aead.Seal(slices.Concat([]byte(header), salt), make([]byte, aead.NonceSize()), []byte(text), []byte(header+k.Cluster)), nil
}

// Open returns the token in an invitation.
func (k Key) Open(sealed []byte) (token.Token, error) {
	const start = len(header) + saltSize
	if len(sealed) < start || len(sealed) > MaxSize || string(sealed[:len(header)]) != header {
		return token.Token{}, errors.New("it is not an invitation that this kubetend can read")
	}
	aead, err := k.cipher(sealed[len(header):start])
	if err != nil {
		return token.Token{}, err
	}
	text, err := aead.Open(nil, make([]byte, aead.NonceSize()), sealed[start:], []byte(header+k.Cluster))
	if err != nil {
		return token.Token{}, fmt.Errorf("the invitation was not made for cluster %s with this node's secret", k.Cluster)
	}
	return token.Parse(string(text))
}

// Fetch gets a server's invitation. The server is not authenticated until the invitation has been opened.
func Fetch(ctx context.Context, server netip.AddrPort) ([]byte, error) {
	client := http.Client{
		Timeout:       fetchTimeout,
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server.String()+urlPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %d", request.URL, response.StatusCode)
	}
	sealed, err := io.ReadAll(io.LimitReader(response.Body, MaxSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", request.URL, err)
	case len(sealed) > MaxSize:
		return nil, fmt.Errorf("%s is over the limit of %d bytes", request.URL, MaxSize)
	}
	return sealed, nil
}
