package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/member"
)

// CreateToken makes a token for this node's cluster.
func (a *Admin) CreateToken(ctx context.Context, kind token.Kind, expires time.Time) (token.Token, error) {
	m, _, err := a.writer(ctx)
	if err != nil {
		return token.Token{}, err
	}
	access := m.Driver.Access(m.Node)
	pem, err := a.Disk.ReadFile(access.CA)
	if err != nil {
		return token.Token{}, err
	}
	authorities, err := cert.ParseCertsPEM(pem)
	if err != nil {
		return token.Token{}, err
	}
	t := token.Token{
		Cluster: m.Node.Cluster.ID, CA: authorities[0].Raw, Grant: token.NewGrant(kind, expires),
		Endpoints: []string{strings.TrimPrefix(access.Server, "https://")},
	}
	for _, server := range m.Servers() {
		t.Endpoints = append(t.Endpoints, server.API)
	}
	if own := m.Node.Config.API.Endpoint; own != "" && !slices.Contains(t.Endpoints, own) {
		t.Endpoints = append(t.Endpoints, own)
	}
	// A restore may have begun meanwhile.
	return t, cmp.Or(m.Issue(ctx, t.Grant), a.CheckNoRestore(ctx))
}

// conversionTimeout is how long a command waits for a conversion that makes no progress.
const conversionTimeout = 5 * time.Minute

// AwaitGrowth waits until control planes can join with a token from CreateToken,
// which needs the data in etcd. It calls waiting once if it has to wait.
func (a *Admin) AwaitGrowth(ctx context.Context, t token.Token, waiting func()) error {
	if t.Kind != token.ControlPlane || a.Current().HasEtcd() {
		return nil
	}
	waiting()
	failed := false
	return health.Waiter{StallTimeout: conversionTimeout, CPUTime: a.Host.CPUTime, Waiting: func(string, problem.List) {}, Hopeless: func(error) bool { return failed }}.Until(ctx, func(context.Context) error {
		st, err := a.Store.Reread()
		if failed = err != nil; failed {
			return err
		}
		switch {
		case st.Cluster.Replicated && st.Operation.Name != string(lifecycle.DoConvert):
			return nil
		case st.Cluster.Declined == t.ID:
			failed = true
			return append(problem.List{*health.Failing("the node could not move its data to etcd, and goes on as it was", "", "remove the cause, and make another token")}, st.Retry.Cause...)
		default:
			return health.Failing(fmt.Sprintf("the node has not moved its data to etcd (steps done: %d)", len(st.Operation.Done)), problem.Quote(st.Operation.Cause), "see 'kubetend status'")
		}
	})
}

// Tokens lists the cluster's tokens.
func (a *Admin) Tokens(ctx context.Context) ([]cluster.Issued, error) {
	_, api, err := a.administrator(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.Tokens(ctx, api)
}

// RevokeToken revokes a token, and reports whether it existed.
func (a *Admin) RevokeToken(ctx context.Context, id string) (bool, error) {
	_, api, err := a.writer(ctx)
	if err != nil {
		return false, err
	}
	return cluster.Revoke(ctx, api, id)
}

// TryToken asks a token's cluster once whether it accepts the token. An unreachable cluster is not an error.
func TryToken(ctx context.Context, text string) error {
	t, err := token.Parse(text)
	switch {
	case err != nil:
		return err
	case t.Kind == token.Founder:
		return member.CheckUnfounded(ctx, cluster.TLS{}, t)
	}
	api, _, err := member.Contact(ctx, cluster.TLS{}, t)
	if err == nil {
		api.Close()
	}
	if cluster.Refusal(err) {
		return err
	}
	return nil
}
