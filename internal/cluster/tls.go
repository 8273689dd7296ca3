package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// TLS implements [Dialer]. It trusts only the CA that the token pins.
type TLS struct{}

// Dial implements [Dialer].
func (TLS) Dial(t token.Token, endpoint string) (*kube.Connection, error) {
	config, err := pinned(t)
	if err != nil {
		return nil, err
	}
	return kube.Dial("https://"+endpoint, config, t.Bearer())
}

func pinned(t token.Token) (*tls.Config, error) {
	roots, err := cert.NewPoolFromBytes(t.CAPEM())
	return &tls.Config{RootCAs: roots, ServerName: token.ServerName(t.Cluster), MinVersion: tls.VersionTLS12}, err
}

// ShakeHands implements [Dialer].
func (TLS) ShakeHands(ctx context.Context, t token.Token, endpoint string) error {
	config, err := pinned(t)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", endpoint)
	if err == nil {
		conn.Close()
		return nil
	}
	unverified, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return err
	}
	// TLS checks the name first, so its error does not show whether the CA is right. Verify the CA alone.
	const remedy = "use a token of the cluster that is there; this one's secret was not sent"
	switch _, err := unverified.UnverifiedCertificates[0].Verify(x509.VerifyOptions{Roots: config.RootCAs}); {
	case err == nil:
		return failure(CodeWrongCluster, "the server at "+endpoint+" has the token's CA, but belongs to another cluster", "", remedy)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return failure(CodeWrongCA, "the server at "+endpoint+" does not have the CA that the token pins", "", remedy)
	default:
		return fmt.Errorf("%s: %w", endpoint, err)
	}
}
