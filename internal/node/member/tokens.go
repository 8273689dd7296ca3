package member

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// Contact connects to a token's cluster. It treats the rejection of a token that is older
// than its cluster as temporary, because the first node may not have stored the token yet.
func Contact(ctx context.Context, d cluster.Dialer, t token.Token) (*kube.Connection, cluster.Record, error) {
	api, record, err := cluster.Contact(ctx, d, t)
	if p, ok := errors.AsType[*problem.Problem](err); ok && t.Early && p.Code == cluster.CodeTokenRejected {
		err = &problem.Problem{
			Code: cluster.CodeUnreachable, Severity: problem.Error,
			Message: fmt.Sprintf("the cluster does not know the %s yet, or it has been revoked", t),
			Remedy:  "see 'kubetend status' and 'kubetend token list' on the first node",
		}
	}
	return api, record, err
}

// CheckUnfounded keeps a first node that has been reinstalled from founding its
// cluster a second time.
func CheckUnfounded(ctx context.Context, d cluster.Dialer, t token.Token) error {
	if found, _ := cluster.Recognise(ctx, d, t, t.Endpoints); found != nil {
		return &problem.Problem{
			Code: cluster.CodeTokenRejected, Severity: problem.Error,
			Message: "the token founds a cluster, and that cluster answers at " + found[0] + " already",
			Remedy:  "join it with a token from 'kubetend token create --role control-plane'",
		}
	}
	return cluster.CheckExpiry(t)
}

// Issue stores a token in the cluster.
func (m *Member) Issue(ctx context.Context, grant token.Grant) error {
	keys, err := m.Driver.Keys()
	if err != nil {
		return err
	}
	return m.WithAnyAPI(ctx, Briefly, func(api *kube.Connection) error {
		if err := cluster.Issue(ctx, api, grant, keys); err != nil {
			return err
		}
		return m.askToGrow(ctx, api, grant)
	})
}

// askToGrow asks the daemon to move the data to etcd, if the grant is for a
// control plane and the datastore is not etcd yet.
func (m *Member) askToGrow(ctx context.Context, api *kube.Connection, grant token.Grant) error {
	if grant.Kind != token.ControlPlane || m.HasEtcd() {
		return nil
	}
	_, err := cluster.Update(ctx, api, func(r *cluster.Record) error { r.Grow = grant.ID; return nil })
	return err
}
