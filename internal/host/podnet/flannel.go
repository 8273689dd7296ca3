package podnet

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/host"
)

// flannelNetwork is the name in Flannel's CNI config.
const flannelNetwork = "cbr0"

// FlannelTunnel is the link by which Flannel reaches other nodes, unless it has been given another backend.
const FlannelTunnel = "flannel.1"

// RemoveFlannelLinks removes Flannel's tunnels, which it makes again at its start.
// One that is left may be bound to an address that the host no longer has.
func RemoveFlannelLinks() error {
	return errors.Join(removeLink(FlannelTunnel), removeLink("flannel-v6.1"), removeLink("flannel-wg"), removeLink("flannel-wg-v6"))
}

// RemoveFlannel removes what a Flannel that has stopped leaves behind, but for the bridge.
func RemoveFlannel(ctx context.Context) error {
	errs := []error{
		RemoveFlannelLinks(), removeTables("flannel-ipv4"), removeTables("flannel-ipv6"),
		removeChainsNamed(ctx, func(name string) bool { return strings.HasPrefix(name, "FLANNEL-") }),
		removeAttachments(ctx, flannelNetwork),
	}
	for _, dir := range []string{"/run/flannel", filepath.Join(filepath.Dir(networksDir), "flannel")} {
		errs = append(errs, host.RemoveTree(dir))
	}
	return errors.Join(errs...)
}
