package sim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// etcdNetwork implements [etcd.Network], so that kubetend's own client of etcd runs as it is.
type etcdNetwork struct{ *process }

func (n etcdNetwork) Dial(url string) (*clientv3.Client, error) {
	ca, err := n.files().ReadFile(caFile)
	client, member := clientv3.NewCtxClient(context.Background()), &etcdMember{process: n.process, url: url, ca: string(ca)}
	client.KV = clientv3.NewKVFromKVClient(member, client)
	client.Cluster = clientv3.NewClusterFromClusterClient(member, client)
	client.Maintenance = clientv3.NewMaintenanceFromMaintenanceClient(member, nil)
	return client, err
}

// RoundTrip serves the metrics of the host's own member.
func (n etcdNetwork) RoundTrip(*http.Request) (response *http.Response, err error) {
	err = n.observe(func() error {
		r := n.replicaOf(n.host)
		if r == nil {
			return errRefused
		}
		response = respond(http.StatusOK, "text/plain", fmt.Appendln(nil, "etcd_server_proposals_applied_total", r.data.index)) //nolint:bodyclose // The client does.
		return nil
	})
	return response, err
}

// etcdMember is a connection to one member. A call that the simulation lacks panics.
type etcdMember struct {
	pb.KVClient
	pb.ClusterClient
	pb.MaintenanceClient
	*process
	url, ca string
}

func (m *etcdMember) ask(ctx context.Context, use func(*machine, group) error) error {
	return timeOut(ctx, m.observe(func() error {
		switch h := m.hostAt(m.host, m.url); {
		case h == nil:
			return errSilent
		case m.replicaOf(h) == nil || !h.pods[etcdPod].manifest.Replicated:
			return errRefused
		case h.pods[etcdPod].manifest.CA != m.ca:
			return errors.New("certificate signed by unknown authority")
		default:
			return use(h, m.groupOf(h))
		}
	}))
}

func (m *etcdMember) change(ctx context.Context, name string, change func(group, *contents) error) error {
	return m.ask(ctx, func(_ *machine, g group) error {
		if !g.quorum {
			return errSilent
		}
		return m.pass("etcd: "+name, lasting, func() error { return m.update(g, func(c *contents) error { return change(g, c) }) })
	})
}

func (m *etcdMember) header(h *machine) *pb.ResponseHeader {
	r := m.replicaOf(h)
	return &pb.ResponseHeader{ClusterId: r.cluster, MemberId: r.member, Revision: r.data.revision}
}

func (m *etcdMember) Status(ctx context.Context, _ *pb.StatusRequest, _ ...grpc.CallOption) (*pb.StatusResponse, error) {
	status := new(pb.StatusResponse)
	return status, m.ask(ctx, func(h *machine, g group) error {
		own := g.data.find(g.self)
		status.Header, status.Version, status.IsLearner = m.header(h), h.pods[etcdPod].manifest.Etcd, own >= 0 && g.data.members[own].learner
		if g.data.format == newEtcd {
			status.StorageVersion = newEtcd
		}
		if g.quorum {
			status.Leader = m.replicaOf(g.hosts[0]).member
		}
		return nil
	})
}

func (m *etcdMember) MemberList(ctx context.Context, r *pb.MemberListRequest, _ ...grpc.CallOption) (*pb.MemberListResponse, error) {
	list := new(pb.MemberListResponse)
	return list, m.ask(ctx, func(h *machine, g group) error {
		if list.Header = m.header(h); r.Linearizable && !g.quorum {
			return errSilent
		}
		for _, p := range m.replicaOf(h).data.members {
			list.Members = append(list.Members, &pb.Member{ID: p.id, Name: p.name, ClientURLs: strings.Fields(p.url), PeerURLs: []string{p.peerURL}, IsLearner: p.learner})
		}
		return nil
	})
}

func (m *etcdMember) MemberAdd(ctx context.Context, r *pb.MemberAddRequest, _ ...grpc.CallOption) (*pb.MemberAddResponse, error) {
	return new(pb.MemberAddResponse), m.change(ctx, "add a member", func(g group, c *contents) error {
		switch voters, up := m.votes(g.hosts, c); {
		case slices.ContainsFunc(c.members, func(p peer) bool { return p.peerURL == r.PeerURLs[0] }):
			return rpctypes.ErrGRPCPeerURLExist
		case voters < len(c.members):
			return rpctypes.ErrGRPCTooManyLearners
		case up < voters:
			return rpctypes.ErrGRPCUnhealthy
		}
		c.members = append(c.members, peer{id: m.nextSerial(), peerURL: r.PeerURLs[0], learner: r.IsLearner})
		return nil
	})
}

func (m *etcdMember) changeMember(ctx context.Context, name string, id uint64, change func(g group, c *contents, at int) error) error {
	return m.change(ctx, name, func(g group, c *contents) error {
		if at := c.find(id); at >= 0 {
			return change(g, c, at)
		}
		return rpctypes.ErrGRPCMemberNotFound
	})
}

func (m *etcdMember) MemberPromote(ctx context.Context, r *pb.MemberPromoteRequest, _ ...grpc.CallOption) (*pb.MemberPromoteResponse, error) {
	return new(pb.MemberPromoteResponse), m.changeMember(ctx, "promote a member", r.ID, func(g group, c *contents, at int) error {
		if !c.members[at].learner || m.hostOf(g.hosts, r.ID) == nil {
			return rpctypes.ErrGRPCLearnerNotReady
		}
		c.members[at].learner = false
		return nil
	})
}

func (m *etcdMember) MemberRemove(ctx context.Context, r *pb.MemberRemoveRequest, _ ...grpc.CallOption) (*pb.MemberRemoveResponse, error) {
	return new(pb.MemberRemoveResponse), m.changeMember(ctx, "remove a member", r.ID, func(g group, c *contents, at int) error {
		if c.members = slices.Delete(c.members, at, at+1); !m.hasQuorum(g.hosts, c) {
			return rpctypes.ErrGRPCUnhealthy
		}
		return nil
	})
}

func (m *etcdMember) MemberUpdate(ctx context.Context, r *pb.MemberUpdateRequest, _ ...grpc.CallOption) (*pb.MemberUpdateResponse, error) {
	return new(pb.MemberUpdateResponse), m.changeMember(ctx, "move a member", r.ID, func(_ group, c *contents, at int) error {
		c.members[at].peerURL = r.PeerURLs[0]
		return nil
	})
}

func (m *etcdMember) MoveLeader(ctx context.Context, _ *pb.MoveLeaderRequest, _ ...grpc.CallOption) (*pb.MoveLeaderResponse, error) {
	return new(pb.MoveLeaderResponse), m.change(ctx, "move the leader", func(group, *contents) error { return nil })
}

func (m *etcdMember) HashKV(ctx context.Context, r *pb.HashKVRequest, _ ...grpc.CallOption) (*pb.HashKVResponse, error) {
	hash := &pb.HashKVResponse{HashRevision: r.Revision}
	return hash, m.ask(ctx, func(h *machine, _ group) error { hash.Header = m.header(h); return nil })
}

func (m *etcdMember) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (found *pb.RangeResponse, err error) {
	err = m.ask(ctx, func(h *machine, g group) error {
		if !r.Serializable && !g.quorum {
			return errSilent
		}
		found = m.replicaOf(h).data.get(r)
		found.Header = m.header(h)
		return nil
	})
	return found, err
}

func (c *contents) get(r *pb.RangeRequest) *pb.RangeResponse {
	found := new(pb.RangeResponse)
	for key, kv := range c.keys {
		if key == string(r.Key) || key > string(r.Key) && key < string(r.RangeEnd) {
			found.Kvs = append(found.Kvs, &mvccpb.KeyValue{Key: []byte(key), Value: kv.value, ModRevision: kv.revision})
		}
	}
	return found
}

// Txn compares only the revisions of keys.
func (m *etcdMember) Txn(ctx context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	result := new(pb.TxnResponse)
	return result, m.change(ctx, "write keys", func(_ group, c *contents) error {
		requests := r.Failure
		if result.Succeeded = !slices.ContainsFunc(r.Compare, func(on *pb.Compare) bool { return c.keys[string(on.Key)].revision != on.GetModRevision() }); result.Succeeded {
			requests = r.Success
		}
		for _, request := range requests {
			if put := request.GetRequestPut(); put != nil {
				c.setKey(string(put.Key), put.Value)
			} else if gone := request.GetRequestDeleteRange(); gone != nil {
				c.setKey(string(gone.Key), nil)
			} else {
				result.Responses = append(result.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: c.get(request.GetRequestRange())}})
			}
		}
		return nil
	})
}
