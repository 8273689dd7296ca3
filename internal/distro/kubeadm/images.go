package kubeadm

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
)

// Images implements [distro.Driver].
func (Driver) Images(ctx context.Context, node distro.Node) (distro.Images, error) {
	var images distro.Images
	if node.Programs.Kubeadm == "" {
		repository := userCluster(node.Config).ImageRepository
		names := []string{apiServer, controllerManager, scheduler}
		if !node.Config.Role.Votes() {
			names = []string{kube.KubeProxy}
		}
		for _, name := range names {
			images.Required = append(images.Required, path.Join(repository, name)+":"+node.Config.Version)
		}
		return images, nil
	}
	lists := map[string][]string{}
	parts := node.Parts()
	for _, version := range []string{parts.Kubelet, parts.ControlPlane, parts.Datastore} {
		if lists[version] == nil {
			var err error
			if lists[version], err = listImages(ctx, datastoreNode(node, version)); err != nil {
				return images, err
			}
		}
	}
	for version, list := range lists {
		for _, image := range list {
			name, _, _ := strings.Cut(path.Base(image), ":")
			if version != releaseOf(name, node) {
				continue
			}
			images.Required = append(images.Required, image)
			switch name {
			case "pause":
				images.Sandbox = image
			case kube.CoreDNS:
				images.DNS = image
			case etcd:
				images.Datastore = image
			}
		}
	}
	slices.Sort(images.Required)
	return images, nil
}

// releaseOf returns the release that a component comes from, or "" if the node does not run it.
func releaseOf(component string, node distro.Node) string {
	switch parts := node.Parts(); {
	case !slices.ContainsFunc(staticPods(), func(p staticPod) bool { return p.name == component }):
		return parts.Kubelet
	case !node.Config.Role.Votes():
		return ""
	case component == etcd:
		return parts.Datastore
	default:
		return parts.ControlPlane
	}
}

// datastoreNode is [distro.Node.As], but keeps etcd's bridge.
func datastoreNode(node distro.Node, version string) distro.Node {
	as := node.As(version)
	as.ComponentVersions.Bridge = node.ComponentVersions.Bridge
	return as
}

func listImages(ctx context.Context, node distro.Node) ([]string, error) {
	// Unlike the other documents, this needs no address.
	doc, err := merge(node.Config.Documents.Cluster, clusterDocument(node))
	if err != nil {
		return nil, err
	}
	out, err := kubeadm(ctx, node, append(doc, artifact.AnyNode...), "config", "images", "list")
	return strings.Fields(out), err
}
