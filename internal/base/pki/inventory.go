package pki

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"k8s.io/client-go/util/cert"
)

// The longest times ahead of its end at which a certificate is renewed, and a CA is warned of.
const (
	renewAhead = 90 * 24 * time.Hour
	warnAhead  = 365 * 24 * time.Hour
)

// Use is a place where a node uses a certificate.
type Use struct {
	// Path is a PEM file or a kubeconfig.
	Path string `json:"path,omitempty"`
	// Address is where it is served, as host:port.
	Address string `json:"address,omitempty"`
	// Rotates means that its component renews it while it runs.
	Rotates bool `json:"rotates,omitempty"`
}

// Certificate is what was found there.
type Certificate struct {
	Use
	Subject   string    `json:"subject,omitempty"`
	Authority bool      `json:"authority,omitempty"`
	NotAfter  time.Time `json:"notAfter,omitzero"`
	// Due is when it is renewed, or for a CA when the warnings begin.
	Due time.Time `json:"due,omitzero"`
	// Served is "same", "other" or "unreachable". With "other", ServedNotAfter is that one's end.
	Served         string    `json:"served,omitempty"`
	ServedNotAfter time.Time `json:"servedNotAfter,omitzero"`
	// Error says why it cannot be read.
	Error string `json:"error,omitempty"`

	parsed *x509.Certificate
}

// Inventory reads certificates again and again, and parses only the files whose
// content has changed. The zero value is ready for use.
type Inventory struct {
	mu     sync.Mutex
	byPath map[string]reading
}

type reading struct {
	sum   [sha256.Size]byte
	first *x509.Certificate
}

// Read leaves out files that are not there.
func (v *Inventory) Read(uses []Use) (list []Certificate) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byPath == nil {
		v.byPath = map[string]reading{}
	}
	for _, use := range uses {
		c := Certificate{Use: use}
		if use.Path != "" {
			switch parsed, written, err := v.readFirst(use.Path); {
			case errors.Is(err, fs.ErrNotExist):
				continue
			case err != nil:
				c.Error = err.Error()
			default:
				c.describe(parsed, written)
			}
		}
		list = append(list, c)
	}
	return list
}

func (v *Inventory) readFirst(path string) (*x509.Certificate, time.Time, error) {
	info, errStat := os.Stat(path)
	data, err := os.ReadFile(path)
	if err = errors.Join(errStat, err); err != nil {
		return nil, time.Time{}, err
	}
	sum := sha256.Sum256(data)
	if last := v.byPath[path]; last.sum == sum {
		return last.first, info.ModTime(), nil
	}
	chain, err := cert.ParseCertsPEM(data)
	if err != nil {
		if k, notOne := ParseKubeconfig(data); notOne == nil {
			chain, err = cert.ParseCertsPEM(k.Pair().Cert)
		}
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	v.byPath[path] = reading{sum, chain[0]}
	return chain[0], info.ModTime(), nil
}

// describe counts a leaf's life from when it was written: issuers date them back, some by years.
func (c *Certificate) describe(parsed *x509.Certificate, written time.Time) {
	c.parsed, c.Subject, c.Authority, c.NotAfter = parsed, parsed.Subject.CommonName, parsed.IsCA, parsed.NotAfter
	life := parsed.NotAfter.Sub(parsed.NotBefore)
	if c.Authority {
		c.Due = c.NotAfter.Add(-min(life/2, warnAhead))
		return
	}
	life = max(0, min(life, parsed.NotAfter.Sub(written)))
	c.Due = c.NotAfter.Add(-min(life/3, renewAhead)).Truncate(time.Second)
}

// Compare asks the certificate's address, if it has one, what it serves.
func (c *Certificate) Compare(ctx context.Context) {
	if c.Address == "" {
		return
	}
	served, err := servedAt(ctx, c.Address)
	switch {
	case err != nil:
		c.Served = "unreachable"
	case c.Path == "":
		c.describe(served, served.NotBefore)
	case c.parsed != nil && served.Equal(c.parsed):
		c.Served = "same"
	default:
		c.Served, c.ServedNotAfter = "other", served.NotAfter
	}
}

// ServedNames returns the names in the certificate of the server at an address, or nil if none answers.
func ServedNames(ctx context.Context, address string) []string {
	served, err := servedAt(ctx, address)
	if err != nil {
		return nil
	}
	return served.DNSNames
}

// servedAt goes by the first half of a handshake, as the server may refuse the second.
func servedAt(ctx context.Context, address string) (served *x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	config := &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // Nothing is sent.
		VerifyConnection:   func(s tls.ConnectionState) error { served = s.PeerCertificates[0]; return nil },
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	if served == nil {
		return nil, fmt.Errorf("shake hands with %s: %w", address, err)
	}
	return served, nil
}
