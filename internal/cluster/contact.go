package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

const (
	contactTimeout = 5 * time.Second
	rejectionLasts = 10 * time.Second
	newTokenRemedy = "make a new one on a control plane with 'kubetend token create'"
)

// Dialer reaches the servers that a token names.
type Dialer interface {
	// ShakeHands fails unless the server proves that it belongs to the token's cluster. It sends no secret.
	ShakeHands(ctx context.Context, t token.Token, endpoint string) error
	// Dial returns a connection with the token's rights.
	Dial(t token.Token, endpoint string) (*kube.Connection, error)
}

// CheckExpiry refuses a token whose time has passed.
func CheckExpiry(t token.Token) error {
	if now := time.Now(); now.After(t.Expires) {
		return failure(CodeTokenExpired, fmt.Sprintf("the %s expired at %s", t, t.Expires.Format(time.RFC3339)),
			"This host's clock reads "+now.UTC().Format(time.RFC3339)+".", newTokenRemedy)
	}
	return nil
}

// Contact reaches the token's cluster with the token's rights. The secret goes
// only to a server that has proved both its CA and its identity.
func Contact(ctx context.Context, d Dialer, t token.Token) (*kube.Connection, Record, error) {
	if err := CheckExpiry(t); err != nil {
		return nil, Record{}, err
	}
	proven, refusal := Recognise(ctx, d, t, t.Endpoints)
	var failures error
	for _, endpoint := range proven {
		api, record, err := readWithRetry(ctx, d, t, endpoint)
		switch {
		case err == nil || Refusal(err):
			return api, record, err
		case apierrors.IsUnauthorized(err):
			return nil, record, failure(CodeTokenRejected, fmt.Sprintf("the cluster does not know the %s: it has been revoked, or has expired", t), "", newTokenRemedy)
		}
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		return nil, Record{}, Unreachable(failures)
	}
	return nil, Record{}, refusal
}

// readWithRetry retries a rejected token for a while, because an API server that has just started
// serves before its token cache is filled.
func readWithRetry(ctx context.Context, d Dialer, t token.Token, endpoint string) (*kube.Connection, Record, error) {
	settled := time.After(rejectionLasts)
	for {
		api, record, err := read(ctx, d, t, endpoint)
		if !apierrors.IsUnauthorized(err) {
			return api, record, err
		}
		select {
		case <-time.After(time.Second):
		case <-settled:
			return nil, record, err
		case <-ctx.Done():
			return nil, record, context.Cause(ctx)
		}
	}
}

func read(ctx context.Context, d Dialer, t token.Token, endpoint string) (*kube.Connection, Record, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	api, err := d.Dial(t, endpoint)
	if err != nil {
		return nil, Record{}, err
	}
	record, err := Read(ctx, api)
	if err != nil {
		api.Close()
		return nil, record, err
	}
	return api, record, nil
}

// Recognise returns the endpoints at which the token's cluster answers, or an error if there are
// none. It only makes TLS handshakes.
func Recognise(ctx context.Context, d Dialer, t token.Token, endpoints []string) ([]string, error) {
	errs := make([]error, len(endpoints))
	var wg sync.WaitGroup
	for i, endpoint := range endpoints {
		wg.Go(func() { errs[i] = d.ShakeHands(ctx, t, endpoint) })
	}
	wg.Wait()

	var proven []string
	for i, endpoint := range endpoints {
		if errs[i] == nil {
			proven = append(proven, endpoint)
		}
	}
	if proven != nil {
		return proven, nil
	}
	// Fail for good only if every endpoint refuses: a control plane that has left may run its own
	// cluster while the rest are down.
	if len(errs) > 0 && !slices.ContainsFunc(errs, func(err error) bool { return !Refusal(err) }) {
		return nil, errs[0]
	}
	return nil, Unreachable(errors.Join(errs...))
}

// Unreachable describes a cluster of which no server can be used.
func Unreachable(cause error) *problem.Problem {
	evidence := "The node knows of no server."
	if cause != nil {
		evidence = cause.Error()
	}
	return failure(CodeUnreachable, "no API server of the cluster answers", evidence,
		"check that a control plane is up, and that this host can reach its port")
}
