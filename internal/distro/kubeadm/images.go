package kubeadm

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
)

// Images implements [distro.Driver].
func (Driver) Images(ctx context.Context, site distro.Site) (distro.Images, error) {
	var images distro.Images
	if site.Programs.Kubeadm == "" {
		repository := userCluster(site.Config).ImageRepository
		names := []string{apiServer, controllerManager, scheduler}
		if !site.Config.Role.Votes() {
			names = []string{kube.KubeProxy}
		}
		for _, name := range names {
			images.Required = append(images.Required, path.Join(repository, name)+":"+site.Config.Version)
		}
		return images, nil
	}
	lists := map[string][]string{}
	parts := site.Parts()
	for _, version := range []string{parts.Kubelet, parts.ControlPlane, parts.Datastore} {
		if lists[version] == nil {
			var err error
			if lists[version], err = listImages(ctx, datastoreSite(site, version)); err != nil {
				return images, err
			}
		}
	}
	for version, list := range lists {
		for _, image := range list {
			name, _, _ := strings.Cut(path.Base(image), ":")
			if version != releaseOf(name, site) {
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
func releaseOf(component string, site distro.Site) string {
	switch parts := site.Parts(); {
	case !slices.ContainsFunc(staticPods(), func(p staticPod) bool { return p.name == component }):
		return parts.Kubelet
	case !site.Config.Role.Votes():
		return ""
	case component == etcd:
		return parts.Datastore
	default:
		return parts.ControlPlane
	}
}

// datastoreSite is [distro.Site.As], but keeps etcd's bridge.
func datastoreSite(site distro.Site, version string) distro.Site {
	as := site.As(version)
	as.Apart.Bridge = site.Apart.Bridge
	return as
}

func listImages(ctx context.Context, site distro.Site) ([]string, error) {
	// Unlike the other documents, this needs no address.
	doc, err := merge(site.Config.Documents.Cluster, clusterDocument(site))
	if err != nil {
		return nil, err
	}
	out, err := kubeadm(ctx, site, doc, "config", "images", "list")
	return strings.Fields(out), err
}
