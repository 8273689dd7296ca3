// Package token is the one string that lets a node into a cluster.
package token

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Kind is what a token lets a node become.
type Kind string

// The kinds.
const (
	Worker       Kind = "worker"
	ControlPlane Kind = "control-plane"
	// Founder holds a new cluster's credentials, for its first node.
	Founder Kind = "founder"
)

// Token says where a cluster is, how to recognise it, and holds a secret for it.
type Token struct {
	Cluster   string   `json:"cluster"`
	Endpoints []string `json:"endpoints"`
	// CA is the pin: the cluster's whole CA certificate, as DER. A hash would need
	// an anonymous request for the rest, and those may be turned off.
	CA []byte `json:"ca"`
	Grant
	// Early marks a token that was made before its cluster.
	Early bool `json:"early,omitempty"`

	// A founder's token holds the CA's key as PKCS #8, and the other nodes' grants.
	CAKey  []byte  `json:"caKey,omitempty"`
	Grants []Grant `json:"grants,omitempty"`
}

// Grant is the part of a token that the cluster has to know of.
type Grant struct {
	Kind Kind `json:"kind"`
	// ID and Secret are the halves of a Kubernetes bootstrap token.
	ID      string    `json:"id"`
	Secret  string    `json:"secret"`
	Expires time.Time `json:"expires"`
	// Key opens the cluster's private keys for a control plane. No server has it.
	Key []byte `json:"key,omitempty"`
}

// NewGrant makes up a grant.
func NewGrant(kind Kind, expires time.Time) Grant {
	g := Grant{Kind: kind, ID: randomText(6), Secret: randomText(16), Expires: expires.UTC().Truncate(time.Second)}
	if kind == ControlPlane {
		g.Key = make([]byte, keySize)
		rand.Read(g.Key)
	}
	return g
}

// NewID makes up the identity of a cluster, or of one life of a node.
func NewID() string { return randomText(16) }

func randomText(n int) string { return strings.ToLower(rand.Text()[:n]) }

// String keeps the secrets out of messages. Encode returns the token itself.
func (g Grant) String() string { return string(g.Kind) + " token " + g.ID }

// Bearer is what the API server takes as the grant's credentials.
func (g Grant) Bearer() string { return g.ID + "." + g.Secret }

// CAPEM returns the CA certificate as PEM.
func (t Token) CAPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: t.CA})
}

// CAKeyPEM returns a founder's CA key as PEM.
func (t Token) CAKeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: t.CAKey})
}

// ServerName is a name in the certificate of each API server of the cluster, so
// that one handshake proves both the CA and the identity.
func ServerName(cluster string) string { return cluster + ".cluster.kubetend.internal" }

const (
	family = "kubetend"
	prefix = family + "1"
	// MaxSize bounds the text of a token.
	MaxSize = 16 << 10
)

// Encode returns the token as text: a format, the content and a checksum.
func (t Token) Encode() (string, error) {
	data, err := json.Marshal(t)
	if err != nil {
		return "", fmt.Errorf("encode the token: %w", err)
	}
	body := base64.RawURLEncoding.EncodeToString(data)
	return prefix + "." + body + "." + checksum(body), nil
}

func checksum(body string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(body))) }

// Clean takes out the spaces and line breaks that a token picks up in transit.
func Clean(text string) string {
	return strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), "")
}

// Parse reads a token. Its errors never quote the text.
func Parse(text string) (Token, error) {
	if len(text) > MaxSize {
		return Token{}, fmt.Errorf("not a token: it is longer than %d bytes", MaxSize)
	}
	format, rest, _ := strings.Cut(Clean(text), ".")
	body, sum, _ := strings.Cut(rest, ".")
	if _, err := strconv.Atoi(strings.TrimPrefix(format, family)); err != nil || !strings.HasPrefix(format, family) {
		return Token{}, errors.New("not a kubetend token, which starts with " + prefix)
	}
	if format != prefix {
		return Token{}, errors.New("the token is from a newer kubetend")
	}
	var t Token
	data, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || sum != checksum(body) || json.Unmarshal(data, &t) != nil {
		return Token{}, errors.New("the token is cut short or has been altered")
	}
	if err := t.check(); err != nil {
		return Token{}, fmt.Errorf("the token is not valid: %w", err)
	}
	return t, nil
}

var (
	identity = regexp.MustCompile(`^[a-z0-9]{16}$`)
	bearer   = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	hostName = regexp.MustCompile(`^[A-Za-z0-9.:-]+$`)
)

func (t Token) check() error {
	if !identity.MatchString(t.Cluster) {
		return errors.New("it names no cluster")
	}
	if _, err := x509.ParseCertificate(t.CA); err != nil {
		return errors.New("it holds no CA certificate")
	}
	if len(t.Endpoints) == 0 {
		return errors.New("it has no endpoint")
	}
	for _, endpoint := range t.Endpoints {
		if CheckEndpoint(endpoint) != nil {
			return errors.New("one of its endpoints is not host:port")
		}
	}
	if _, err := x509.ParsePKCS8PrivateKey(t.CAKey); t.Kind == Founder && err != nil {
		return errors.New("it holds no CA key")
	}
	for _, g := range append([]Grant{t.Grant}, t.Grants...) {
		switch {
		case g.Kind != Worker && g.Kind != ControlPlane && g.Kind != Founder:
			return errors.New("its kind is unknown")
		case !bearer.MatchString(g.Bearer()) || g.Kind == ControlPlane && len(g.Key) != keySize:
			return errors.New("its secret is malformed")
		}
	}
	return nil
}

// CheckEndpoint checks that an endpoint is host:port.
func CheckEndpoint(endpoint string) error {
	host, port, err := net.SplitHostPort(endpoint)
	if number, errPort := strconv.ParseUint(port, 10, 16); err != nil || errPort != nil || number == 0 || !hostName.MatchString(host) {
		return fmt.Errorf("the endpoint %q is not host:port", endpoint)
	}
	return nil
}
