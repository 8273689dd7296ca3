package cluster

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	applyrbac "k8s.io/client-go/applyconfigurations/rbac/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

const (
	nodesGroup = "system:nodes"
	// joinersGroup may ask for a kubelet's certificate, by kubeadm's own rules.
	joinersGroup = "system:bootstrappers:kubeadm:default-node-token"
)

func applying() metav1.ApplyOptions {
	return metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}
}

func reading(group, resource string, names ...string) *applyrbac.PolicyRuleApplyConfiguration {
	return applyrbac.PolicyRule().WithVerbs("get", "list", "watch").WithAPIGroups(group).WithResources(resource).WithResourceNames(names...)
}

func subject(kind, name string) *applyrbac.SubjectApplyConfiguration {
	return applyrbac.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(kind).WithName(name)
}

// grantRights lets nodes and joiners read what they need. None of it lets them write.
func grantRights(ctx context.Context, api kube.API) error {
	const readNodes = "kubetend:read-nodes"
	nodes, joiners := subject(rbacv1.GroupKind, nodesGroup), subject(rbacv1.GroupKind, joinersGroup)
	_, errRole := api.RbacV1().ClusterRoles().Apply(ctx, applyrbac.ClusterRole(readNodes).WithRules(reading("", "nodes")), applying())
	_, errBinding := api.RbacV1().ClusterRoleBindings().Apply(ctx, applyrbac.ClusterRoleBinding(readNodes).WithSubjects(nodes, joiners).
		WithRoleRef(applyrbac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(readNodes)), applying())
	err := errors.Join(errRole, errBinding,
		right{name: "kubetend:read-record", namespace: metav1.NamespaceSystem, rule: reading("", "configmaps", recordName)}.grant(ctx, api, nodes, joiners),
		right{name: "kubetend:read-kube-proxy", namespace: metav1.NamespaceSystem, rule: reading("apps", "daemonsets", kube.KubeProxy)}.grant(ctx, api, nodes),
		readPolicies().grant(ctx, api, nodes),
		right{name: "kubetend:read-heartbeats", namespace: corev1.NamespaceNodeLease, rule: reading("coordination.k8s.io", "leases")}.grant(ctx, api, joiners),
	)
	if err != nil {
		return fmt.Errorf("grant the nodes their rights: %w", err)
	}
	return nil
}

// readPolicies lets a node tell a NetworkPolicy from a fault.
func readPolicies() right {
	return right{name: "kubetend:read-policies", namespace: metav1.NamespaceSystem, rule: reading("networking.k8s.io", "networkpolicies")}
}

// GrantNewRights gives the nodes of an older cluster the rights that they lack.
func GrantNewRights(ctx context.Context, api kube.API) error {
	newest := readPolicies()
	if _, err := api.RbacV1().RoleBindings(newest.namespace).Get(ctx, newest.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return grantRights(ctx, api)
}

// right is a Role with one rule, and its binding.
type right struct {
	name, namespace string
	rule            *applyrbac.PolicyRuleApplyConfiguration
	owners          []*applymeta.OwnerReferenceApplyConfiguration
}

func (r right) grant(ctx context.Context, api kube.API, to ...*applyrbac.SubjectApplyConfiguration) error {
	role := applyrbac.Role(r.name, r.namespace).WithOwnerReferences(r.owners...).WithRules(r.rule)
	if _, err := api.RbacV1().Roles(r.namespace).Apply(ctx, role, applying()); err != nil {
		return err
	}
	binding := applyrbac.RoleBinding(r.name, r.namespace).WithOwnerReferences(r.owners...).WithSubjects(to...).
		WithRoleRef(applyrbac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("Role").WithName(r.name))
	_, err := api.RbacV1().RoleBindings(r.namespace).Apply(ctx, binding, applying())
	return err
}
