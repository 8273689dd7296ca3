package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
)

// CheckUpgrade implements [distro.Upgrader].
func (d Driver) CheckUpgrade(ctx context.Context, node distro.Node) error {
	images, err := d.Images(ctx, node)
	if err != nil {
		return err
	}
	_, etcdTag, _ := strings.Cut(images.Datastore[strings.LastIndex(images.Datastore, "/")+1:], ":")
	return errors.Join(checkKubeletFlags(ctx, node), checkEtcdFlags(clusterDocument(node).Etcd.Local.ExtraArgs, etcdTag))
}

// checkKubeletFlags asks the new kubelet, which reads its flags before it prints its version.
func checkKubeletFlags(ctx context.Context, node distro.Node) error {
	var flags []string
	for _, a := range kubeletArgs(node) {
		flags = append(flags, "--"+a.Name+"="+a.Value)
	}
	out, err := command.New(ctx, node.Programs.Kubelet, append(flags, "--version")...).CombinedOutput()
	if _, refused := errors.AsType[*exec.ExitError](err); !refused || ctx.Err() != nil {
		return err
	}
	complaint, _, _ := strings.Cut(string(out), "\n")
	return &problem.Problem{
		Code: upgrade.CodeSettings, Severity: problem.Error, Message: "kubelet " + node.Config.Version + " refuses this node's flags", Evidence: complaint,
		Remedy: "correct components.kubelet.args, and run 'kubetend apply'",
	}
}

func checkEtcdFlags(flags args, tag string) error {
	i := slices.IndexFunc(flags, func(a arg) bool { return strings.HasPrefix(a.Name, "experimental-") })
	if i < 0 || release.Older(release.Minor(tag), "v3.7") {
		return nil
	}
	return &problem.Problem{
		Code: upgrade.CodeSettings, Severity: problem.Error, Message: fmt.Sprintf("etcd %s has no flag --%s", tag, flags[i].Name),
		Evidence: "etcd 3.7 has dropped every flag that begins with experimental-.",
		Remedy:   "under components.etcd.args, drop that prefix or use feature-gates as etcd 3.6 advises, and run 'kubetend apply'",
	}
}

// GrantAhead implements [distro.Upgrader]. In newer releases, the API server's client certificate
// for kubelets is not in the administrators' group, and gets its rights from this binding. kubeadm
// creates the binding only after every control plane has been upgraded.
func (Driver) GrantAhead(ctx context.Context, api *kube.Connection) error {
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm:apiserver-kubelet-client"},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "system:kubelet-api-admin"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "kube-apiserver-kubelet-client"}},
	}
	bindings := api.RbacV1().ClusterRoleBindings()
	_, err := bindings.Get(ctx, binding.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = bindings.Create(ctx, binding, metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("let the API server reach kubelets: %w", err)
	}
	return nil
}
