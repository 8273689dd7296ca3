//go:build lab

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/kubetend/kubetend/internal/base/pki"
)

// ballast starts the keys that only make the datastore large. Kubernetes does not read them.
const ballast = "/bench/"

// withEtcd talks to the first host's member, with the API server's credentials.
func (p *probe) withEtcd(ctx context.Context, use func(*clientv3.Client) error) error {
	const dir = "/etc/kubernetes/pki/"
	ca, errCA := p.first.readFile(ctx, dir+"etcd/ca.crt")
	cert, errCert := p.first.readFile(ctx, dir+"apiserver-etcd-client.crt")
	key, errKey := p.first.readFile(ctx, dir+"apiserver-etcd-client.key")
	config, errTLS := pki.Pair{Cert: cert, Key: key}.ClientTLS(ca)
	if err := errors.Join(errCA, errCert, errKey, errTLS); err != nil {
		return fmt.Errorf("read the credentials for etcd: %w", err)
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + netip.AddrPortFrom(p.first.address, 2379).String()},
		TLS:       config, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithContextDialer(p.dial)},
	})
	if err != nil {
		return fmt.Errorf("connect to etcd: %w", err)
	}
	defer client.Close()
	return use(client)
}

func (p *probe) voters(want int) condition {
	return func(ctx context.Context) error {
		return p.withEtcd(ctx, func(etcd *clientv3.Client) error {
			list, err := etcd.MemberList(ctx)
			if err != nil {
				return fmt.Errorf("list etcd's members: %w", err)
			}
			voters := 0
			for _, member := range list.Members {
				if !member.IsLearner {
					voters++
				}
			}
			if voters != want {
				return fmt.Errorf("etcd has %d of %d voters", voters, want)
			}
			return nil
		})
	}
}

// addBallast stores keys of a megabyte each, which cannot be compressed.
func (p *probe) addBallast(ctx context.Context, count int) error {
	return p.withEtcd(ctx, func(etcd *clientv3.Client) error {
		value := make([]byte, megabyte)
		for i := range count {
			rand.Read(value)
			if _, err := etcd.Put(ctx, fmt.Sprint(ballast, i), string(value)); err != nil {
				return fmt.Errorf("fill etcd: %w", err)
			}
		}
		return nil
	})
}

func (p *probe) dropFirstBallast(ctx context.Context) error {
	return p.withEtcd(ctx, func(etcd *clientv3.Client) error {
		_, err := etcd.Delete(ctx, ballast+"0")
		return err
	})
}

func (p *probe) checkBallast(ctx context.Context, want int) error {
	return p.withEtcd(ctx, func(etcd *clientv3.Client) error {
		found, err := etcd.Get(ctx, ballast, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil && found.Count != int64(want) {
			return fmt.Errorf("etcd has %d of %d keys", found.Count, want)
		}
		return err
	})
}
