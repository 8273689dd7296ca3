package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

const (
	// The API server finds a bootstrap token by this name and its ID.
	tokenPrefix = "bootstrap-token-"
	keysPrefix  = "kubetend-join-"
	keysField   = "sealed"
	roleLabel   = "kubetend.io/token-role"
)

// Issue stores a grant as a bootstrap token. For a control plane it also stores the cluster's keys,
// encrypted, in a Secret that only this token may read and that is deleted with it.
func Issue(ctx context.Context, api kube.API, g token.Grant, keys map[string][]byte) error {
	secrets := api.CoreV1().Secrets(metav1.NamespaceSystem)
	stored, err := secrets.Apply(ctx, applycore.Secret(tokenPrefix+g.ID, metav1.NamespaceSystem).
		WithType(corev1.SecretTypeBootstrapToken).
		WithLabels(map[string]string{roleLabel: string(g.Kind)}).
		WithStringData(map[string]string{
			"token-id": g.ID, "token-secret": g.Secret, "expiration": g.Expires.Format(time.RFC3339),
			"usage-bootstrap-authentication": "true", "auth-extra-groups": joinersGroup,
		}), applying())
	if err == nil && g.Kind == token.ControlPlane {
		err = storeKeys(ctx, api, g, keys, applymeta.OwnerReference().WithAPIVersion("v1").WithKind("Secret").WithName(stored.Name).WithUID(stored.UID))
	}
	if err != nil {
		return fmt.Errorf("store the %s: %w", g, err)
	}
	return nil
}

func storeKeys(ctx context.Context, api kube.API, g token.Grant, keys map[string][]byte, owner *applymeta.OwnerReferenceApplyConfiguration) error {
	sealed, err := g.Seal(keys)
	if err != nil {
		return err
	}
	name := keysPrefix + g.ID
	secret := applycore.Secret(name, metav1.NamespaceSystem).WithOwnerReferences(owner).WithData(map[string][]byte{keysField: sealed})
	if _, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Apply(ctx, secret, applying()); err != nil {
		return err
	}
	return right{name, metav1.NamespaceSystem, reading("", "secrets", name), []*applymeta.OwnerReferenceApplyConfiguration{owner}}.
		grant(ctx, api, subject(rbacv1.UserKind, "system:bootstrap:"+g.ID))
}

// Keys fetches the cluster's keys with a control plane's grant.
func Keys(ctx context.Context, api kube.API, g token.Grant) (map[string][]byte, error) {
	stored, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, keysPrefix+g.ID, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("fetch the cluster's keys: %w", err)
	}
	keys, err := g.Open(stored.Data[keysField])
	if err != nil {
		return nil, failure(CodeTokenRejected, err.Error(), "", newTokenRemedy)
	}
	return keys, nil
}

// Issued is a token as the cluster knows it, without its secrets.
type Issued struct {
	ID      string     `json:"id"`
	Role    token.Kind `json:"role"`
	Expires time.Time  `json:"expires"`
}

// Tokens lists the tokens that have not expired, in order of expiry.
func Tokens(ctx context.Context, api kube.API) ([]Issued, error) {
	secrets, err := api.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: roleLabel})
	if err != nil {
		return nil, fmt.Errorf("list the tokens: %w", err)
	}
	list := []Issued{}
	for _, s := range secrets.Items {
		// The API server also treats a token with a malformed date as expired.
		if expires, err := time.Parse(time.RFC3339, string(s.Data["expiration"])); err == nil && time.Now().Before(expires) {
			list = append(list, Issued{string(s.Data["token-id"]), token.Kind(s.Labels[roleLabel]), expires})
		}
	}
	slices.SortStableFunc(list, func(a, b Issued) int { return a.Expires.Compare(b.Expires) })
	return list, nil
}

// Revoke deletes a token, and reports whether it existed.
func Revoke(ctx context.Context, api kube.API, id string) (found bool, err error) {
	// Garbage collection would delete the keys, but only while a controller manager runs.
	for _, name := range []string{keysPrefix + id, tokenPrefix + id} {
		err := api.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return false, fmt.Errorf("revoke the token %s: %w", id, err)
		}
		found = found || err == nil
	}
	return found, nil
}
