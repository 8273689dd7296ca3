package kubeadm

import (
	"context"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/token"
)

// Keys implements [distro.Driver].
func (Driver) Keys() (distro.Keys, error) {
	live := readLive()
	roots, err := live.rootsOfTrust(true)
	if err != nil {
		return nil, err
	}
	_, err = live.encryptionKeys()
	roots[encryptionFile] = live[encryptionFile]
	return distro.Keys(roots), err
}

// Enroll implements [distro.Driver].
func (Driver) Enroll(ctx context.Context, site distro.Site, t token.Token, api *kube.Connection) (distro.Keys, error) {
	switch {
	case t.Kind == token.Founder:
		return distro.Keys{clusterCA.cert(): t.CAPEM(), clusterCA.key(): t.CAKeyPEM()}, nil
	case site.Config.Role.Votes():
		return cluster.Keys(ctx, api, t.Grant)
	}
	pair, err := requestKubeletCert(ctx, api, site.Config.Name)
	return distro.Keys{clusterCA.cert(): t.CAPEM(), kubeletClientCert: pair}, err
}
