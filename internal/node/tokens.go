package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// Tokens are kept in the cluster, so the methods in this file need no daemon.

// CreateToken makes a token for this node's cluster.
func (n *Node) CreateToken(ctx context.Context, kind token.Kind, expires time.Time) (token.Token, error) {
	w, _, err := n.writer(ctx)
	if err != nil {
		return token.Token{}, err
	}
	access := w.driver.Access(w.site)
	authorities, err := cert.CertsFromFile(access.CA)
	if err != nil {
		return token.Token{}, err
	}
	t := token.Token{
		Cluster: w.site.Cluster.ID, CA: authorities[0].Raw, Grant: token.NewGrant(kind, expires),
		Endpoints: []string{strings.TrimPrefix(access.Server, "https://")},
	}
	for _, server := range w.servers() {
		t.Endpoints = append(t.Endpoints, server.API)
	}
	if own := w.site.Config.API.Endpoint; own != "" && !slices.Contains(t.Endpoints, own) {
		t.Endpoints = append(t.Endpoints, own)
	}
	// A restore may have begun meanwhile.
	return t, cmp.Or(w.issue(ctx, t.Grant), n.checkNoRestore(ctx))
}

func (w *work) issue(ctx context.Context, grant token.Grant) error {
	keys, err := w.driver.Keys()
	if err != nil {
		return err
	}
	return w.withAPI(ctx, briefly, quiet, func(api *kube.Connection) error {
		if err := cluster.Issue(ctx, api, grant, keys); err != nil {
			return err
		}
		return w.askToGrow(ctx, api, grant)
	})
}

// Tokens lists the cluster's tokens.
func (n *Node) Tokens(ctx context.Context) ([]cluster.Issued, error) {
	_, api, err := n.administrator(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.Tokens(ctx, api)
}

// RevokeToken ends a token, and reports whether there was one.
func (n *Node) RevokeToken(ctx context.Context, id string) (bool, error) {
	_, api, err := n.writer(ctx)
	if err != nil {
		return false, err
	}
	return cluster.Revoke(ctx, api, id)
}

// TryToken asks a token's cluster once whether it would refuse it. One that does
// not answer refuses nothing.
func TryToken(ctx context.Context, text string) error {
	t, err := token.Parse(text)
	switch {
	case err != nil:
		return err
	case t.Kind == token.Founder:
		return checkUnfounded(ctx, t)
	}
	api, _, err := contact(ctx, t)
	if err == nil {
		api.Close()
	}
	if cluster.Refusal(err) {
		return err
	}
	return nil
}
