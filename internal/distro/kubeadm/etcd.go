package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// updateEtcdPeer makes etcd's membership name the peer address that the
// manifest does. etcd reads that flag only when it founds a cluster.
func updateEtcdPeer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	files := readTree(manifestOf(etcd), etcdClientPair.cert(), etcdClientPair.key(), etcdCA.cert())
	m, err := parseManifest(files[manifestOf(etcd)])
	if err != nil {
		return fmt.Errorf("read %s: %w", manifestOf(etcd), err)
	}
	tlsConfig, err := files.pair(etcdClientPair).ClientTLS(files[etcdCA.cert()])
	if err != nil {
		return fmt.Errorf("read %s: %w", etcdClientPair.cert(), err)
	}
	client, err := clientv3.New(clientv3.Config{
		Context: ctx, Endpoints: []string{etcdURL(m)}, TLS: tlsConfig,
		Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	})
	if err != nil {
		return err
	}
	defer client.Close()

	list, err := client.MemberList(ctx)
	if err != nil {
		return fmt.Errorf("list etcd's members: %w", err)
	}
	want := strings.Split(m.flag("initial-advertise-peer-urls"), ",")
	for _, member := range list.Members {
		if member.ID == list.Header.MemberId && !slices.Equal(member.PeerURLs, want) {
			_, err = client.MemberUpdate(ctx, member.ID, want)
		}
	}
	return err
}
