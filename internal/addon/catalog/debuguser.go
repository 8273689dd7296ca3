package catalog

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// DebugAccount names the debug user's ServiceAccount, and the Secret with its token.
const DebugAccount = "kubetend-debug"

// secretMark has the UID of the Secret that an account was made with.
const secretMark = "kubetend.io/token-secret"

// debugUser ties the account to its Secret. A token is made of the account's UID and
// the Secret's name, so a new Secret for the same account would get the same one.
type debugUser struct{ NoCare }

func (debugUser) Prepare(ctx context.Context, s *live.Session) error {
	find := func(kind string) (*live.Object, error) {
		objects, err := s.List(ctx, live.Query{APIVersion: "v1", Kind: kind, Namespace: metav1.NamespaceSystem, Selector: kube.AddonLabel})
		return live.Named(objects, DebugAccount), err
	}
	account, errAccount := find("ServiceAccount")
	secret, errSecret := find("Secret")
	if err := errors.Join(errAccount, errSecret); err != nil || account == nil {
		return err
	}
	switch mark := account.GetAnnotations()[secretMark]; {
	case mark == "" && secret != nil:
		return s.Patch(ctx, account, live.Fields{"metadata": live.Fields{"annotations": live.Fields{secretMark: secret.GetUID()}}})
	case secret == nil || mark != string(secret.GetUID()):
		return cmp.Or(s.Delete(ctx, account), errors.New("the account is being replaced, to revoke its token"))
	}
	return nil
}
