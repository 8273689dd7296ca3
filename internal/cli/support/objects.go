package support

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/cli/scrub"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/node/admin"
)

const (
	maxObjects   = 500 // of each kind
	maxManifests = 32
)

func manifestParts(cfg config.Config) (parts []part) {
	pods := daemon.StaticPodsOf(cfg)
	for i, path := range slices.Concat(pods.ControlPlane, pods.Own) {
		if i == maxManifests {
			return append(parts, failed("manifests", fmt.Errorf("only the first %d are taken", maxManifests)))
		}
		parts = append(parts, document("manifests/"+filepath.Base(path)+".json", func(context.Context) (pod corev1.Pod, _ error) {
			data, err := config.ReadFile(path)
			if err != nil {
				return pod, err
			}
			// The parser's own message could quote a secret.
			if yaml.Unmarshal(data, &pod) != nil || pod.Kind != "Pod" {
				return pod, errors.New(path + " is not the manifest of a Pod")
			}
			return viewOfPod(pod, i < len(pods.ControlPlane)), nil
		}))
	}
	return parts
}

func clusterParts(cfg config.Config) []part {
	first := metav1.ListOptions{Limit: maxObjects}
	pods := first
	if !cfg.Role.Votes() {
		// That is all that a kubelet may list.
		pods.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", cfg.Name).String()
	}
	return []part{
		listing("cluster/nodes.json", viewOfNode, func(ctx context.Context, api typedv1.CoreV1Interface) ([]corev1.Node, string, error) {
			list, err := api.Nodes().List(ctx, first)
			if err != nil {
				return nil, "", err
			}
			return list.Items, list.Continue, nil
		}),
		listing("cluster/pods.json", func(p corev1.Pod) corev1.Pod { return viewOfPod(p, false) },
			func(ctx context.Context, api typedv1.CoreV1Interface) ([]corev1.Pod, string, error) {
				list, err := api.Pods(metav1.NamespaceSystem).List(ctx, pods)
				if err != nil {
					return nil, "", err
				}
				return list.Items, list.Continue, nil
			}),
	}
}

// listing is a part with the views of the first page of a list.
func listing[T any](name string, view func(T) T, list func(context.Context, typedv1.CoreV1Interface) (items []T, more string, err error)) part {
	return document(name, func(ctx context.Context) ([]T, error) {
		return fromNode(func(n *admin.Admin) ([]T, error) {
			api, err := n.API(ctx)
			if err != nil {
				return nil, err
			}
			defer api.Close()
			items, more, err := list(ctx, api.CoreV1())
			views := []T{}
			for _, item := range items {
				views = append(views, view(item))
			}
			if more != "" {
				err = partialError{fmt.Errorf("only the first %d are taken", len(items))}
			}
			return views, err
		})
	})
}

// viewOfMeta keeps only the annotations of kubetend and kubeadm. Others may hold
// anything, such as a copy of the whole object.
func viewOfMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	annotations := maps.Clone(m.Annotations)
	for key := range annotations {
		if !strings.HasPrefix(key, "kubetend.io/") && !strings.HasPrefix(key, "kubeadm.") {
			annotations[key] = scrub.Hidden
		}
	}
	return metav1.ObjectMeta{
		Name: m.Name, Namespace: m.Namespace, UID: m.UID, CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
		Labels: m.Labels, Annotations: annotations, OwnerReferences: m.OwnerReferences,
	}
}

func viewOfNode(n corev1.Node) corev1.Node {
	n.Status.Images = nil // They would be most of it.
	return corev1.Node{ObjectMeta: viewOfMeta(n.ObjectMeta), Spec: n.Spec, Status: n.Status}
}

// viewOfPod leaves out the fields in which pods are handed secrets: the values of
// variables, the options of volumes, probes, and unless asked for, the command line.
func viewOfPod(p corev1.Pod, withCommand bool) corev1.Pod {
	containers := func(all []corev1.Container) (views []corev1.Container) {
		for _, c := range all {
			view := corev1.Container{Name: c.Name, Image: c.Image, Ports: c.Ports, Resources: c.Resources, VolumeMounts: c.VolumeMounts}
			for _, variable := range c.Env {
				view.Env = append(view.Env, corev1.EnvVar{Name: variable.Name, Value: scrub.Hidden})
			}
			if withCommand {
				view.Command, view.Args = config.ShowArgs(c.Command), config.ShowArgs(c.Args)
			}
			views = append(views, view)
		}
		return views
	}
	spec := corev1.PodSpec{
		NodeName: p.Spec.NodeName, NodeSelector: p.Spec.NodeSelector, Tolerations: p.Spec.Tolerations, HostNetwork: p.Spec.HostNetwork,
		PriorityClassName: p.Spec.PriorityClassName, InitContainers: containers(p.Spec.InitContainers), Containers: containers(p.Spec.Containers),
	}
	for _, v := range p.Spec.Volumes {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: v.Name, VolumeSource: corev1.VolumeSource{HostPath: v.HostPath}})
	}
	return corev1.Pod{ObjectMeta: viewOfMeta(p.ObjectMeta), Spec: spec, Status: viewOfStatus(p.Status)}
}

// viewOfStatus hides containers' last words, which may be the end of their logs.
func viewOfStatus(status corev1.PodStatus) corev1.PodStatus {
	view := status.DeepCopy()
	for _, c := range slices.Concat(view.InitContainerStatuses, view.ContainerStatuses, view.EphemeralContainerStatuses) {
		for _, end := range []*corev1.ContainerStateTerminated{c.State.Terminated, c.LastTerminationState.Terminated} {
			if end != nil && end.Message != "" {
				end.Message = scrub.Hidden
			}
		}
	}
	return *view
}
