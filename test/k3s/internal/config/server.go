package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/kubetend/kubetend/test/k3s/internal/layout"
)

// Critical is what a joining server must agree on. The tags are the keys.
type Critical struct {
	ClusterCIDR            string `json:"cluster-cidr"`
	ServiceCIDR            string `json:"service-cidr"`
	ClusterDNS             string `json:"cluster-dns"`
	ClusterDomain          string `json:"cluster-domain"`
	DisableCloudController bool   `json:"disable-cloud-controller"`
	DisableHelmController  bool   `json:"disable-helm-controller"`
	DisableNetworkPolicy   bool   `json:"disable-network-policy"`
	DisableServiceLB       bool   `json:"disable-servicelb"`
	SecretsEncryption      bool   `json:"secrets-encryption"`
	EmbeddedRegistry       bool   `json:"embedded-registry"`
	FlannelBackend         string `json:"flannel-backend"`
	FlannelIPv6Masq        bool   `json:"flannel-ipv6-masq"`
	FlannelExternalIP      bool   `json:"flannel-external-ip"`
	EgressSelectorMode     string `json:"egress-selector-mode"`
	SupervisorMetrics      bool   `json:"supervisor-metrics"`
}

// Differences lists the keys whose values differ.
func (c Critical) Differences(other Critical) (keys []string) {
	ours, theirs := reflect.ValueOf(c), reflect.ValueOf(other)
	for i := range ours.NumField() {
		if !ours.Field(i).Equal(theirs.Field(i)) {
			keys = append(keys, ours.Type().Field(i).Tag.Get("json"))
		}
	}
	return keys
}

// Cluster is what a server tells its agents.
type Cluster struct {
	Critical
	DisableKubeProxy bool
	Version          string `json:"version"`
}

// Snapshots says how etcd snapshots are kept.
type Snapshots struct {
	Name, Dir string
	Compress  bool
	Retention int
}

// Server is the configuration of "k3s server".
type Server struct {
	Node
	Cluster
	ClusterInit, ClusterReset                    bool
	RestorePath, Datastore                       string
	AgentToken                                   string
	Port                                         int
	AdvertiseAddress, NodePorts                  string
	SANs, Disable                                []string
	Kubeconfig                                   string
	KubeconfigMode                               fs.FileMode
	APIServerArgs, ControllerArgs, SchedulerArgs []string
	EtcdArgs                                     []string
	ExposeEtcdMetrics, DisableSnapshots          bool
	SnapshotSchedule                             string
	Snapshots                                    Snapshots

	agentTokenFile, kubeconfigMode string
}

// ForServer reads the configuration of "k3s server".
func ForServer(args []string) (s Server, err error) {
	f := NewFlags("server")
	s.Node.declare(f)
	s.Critical.declare(f)
	s.declare(f)
	if err := s.read(f, args); err != nil {
		return s, err
	}
	if err := readToken(&s.AgentToken, s.agentTokenFile); err != nil {
		return s, err
	}
	mode, err := strconv.ParseUint(s.kubeconfigMode, 8, 9)
	if err != nil {
		return s, fmt.Errorf("invalid write-kubeconfig-mode: %w", err)
	}
	s.KubeconfigMode = fs.FileMode(mode)
	s.DisableServiceLB = slices.Contains(s.Disable, "servicelb")
	s.AdvertiseAddress = cmp.Or(append(append([]string{s.AdvertiseAddress}, s.ExternalIPs...), s.IPs[0])...)
	if err := s.complete(); err != nil {
		return s, err
	}
	return s, s.check()
}

func (c *Critical) declare(f Flags) {
	f.Text(&c.ClusterCIDR, "10.42.0.0/16", "", "cluster-cidr")
	f.Text(&c.ServiceCIDR, "10.43.0.0/16", "", "service-cidr")
	f.Text(&c.ClusterDNS, "", "", "cluster-dns")
	f.Text(&c.ClusterDomain, "cluster.local", "", "cluster-domain")
	f.Text(&c.FlannelBackend, "vxlan", "", "flannel-backend")
	f.Text(&c.EgressSelectorMode, "agent", "", "egress-selector-mode")
	f.BoolVar(&c.DisableCloudController, "disable-cloud-controller", false, "")
	f.BoolVar(&c.DisableHelmController, "disable-helm-controller", false, "")
	f.BoolVar(&c.DisableNetworkPolicy, "disable-network-policy", false, "")
	f.BoolVar(&c.SecretsEncryption, "secrets-encryption", false, "")
	f.BoolVar(&c.EmbeddedRegistry, "embedded-registry", false, "")
	f.BoolVar(&c.FlannelIPv6Masq, "flannel-ipv6-masq", false, "")
	f.BoolVar(&c.FlannelExternalIP, "flannel-external-ip", false, "")
	f.BoolVar(&c.SupervisorMetrics, "supervisor-metrics", false, "")
}

func (s *Server) declare(f Flags) {
	f.BoolVar(&s.ClusterInit, "cluster-init", false, "")
	f.BoolVar(&s.ClusterReset, "cluster-reset", false, "")
	f.Text(&s.RestorePath, "", "", "cluster-reset-restore-path")
	f.Text(&s.Datastore, "", "K3S_DATASTORE_ENDPOINT", "datastore-endpoint")
	f.Text(&s.AgentToken, "", "K3S_AGENT_TOKEN", "agent-token")
	f.Text(&s.agentTokenFile, "", "K3S_AGENT_TOKEN_FILE", "agent-token-file")
	f.IntVar(&s.Port, "https-listen-port", 6443, "")
	f.Text(&s.AdvertiseAddress, "", "", "advertise-address")
	f.Text(&s.NodePorts, "30000-32767", "", "service-node-port-range")
	f.CommaList(&s.SANs, "tls-san")
	f.CommaList(&s.Disable, "disable")
	f.BoolVar(&s.DisableKubeProxy, "disable-kube-proxy", false, "")
	f.Text(&s.Kubeconfig, layout.Kubeconfig, "K3S_KUBECONFIG_OUTPUT", "write-kubeconfig", "o")
	f.Text(&s.kubeconfigMode, "600", "K3S_KUBECONFIG_MODE", "write-kubeconfig-mode")
	f.List(&s.APIServerArgs, "kube-apiserver-arg")
	f.List(&s.ControllerArgs, "kube-controller-manager-arg")
	f.List(&s.SchedulerArgs, "kube-scheduler-arg")
	f.List(&s.EtcdArgs, "etcd-arg")
	f.BoolVar(&s.ExposeEtcdMetrics, "etcd-expose-metrics", false, "")
	f.BoolVar(&s.DisableSnapshots, "etcd-disable-snapshots", false, "")
	f.Text(&s.SnapshotSchedule, "0 */12 * * *", "", "etcd-snapshot-schedule-cron")
	f.Text(&s.Snapshots.Name, "etcd-snapshot", "", "etcd-snapshot-name")
	f.Text(&s.Snapshots.Dir, "", "", "etcd-snapshot-dir")
	f.BoolVar(&s.Snapshots.Compress, "etcd-snapshot-compress", false, "")
	f.IntVar(&s.Snapshots.Retention, "etcd-snapshot-retention", 5, "")
}

// complete checks the networks, and picks the name server's address.
func (c *Critical) complete() error {
	for _, network := range []string{c.ClusterCIDR, c.ServiceCIDR} {
		if prefix, err := netip.ParsePrefix(network); err != nil || !prefix.Addr().Is4() {
			return fmt.Errorf("invalid network %q: the stand-in takes one IPv4 range", network)
		}
	}
	c.ClusterDNS = cmp.Or(c.ClusterDNS, c.ServiceAddress(10))
	if _, err := netip.ParseAddr(c.ClusterDNS); err != nil {
		return fmt.Errorf("invalid cluster-dns: %w", err)
	}
	return nil
}

// ServiceAddress returns the nth address of the service network.
func (c Critical) ServiceAddress(n int) string {
	address := netip.MustParsePrefix(c.ServiceCIDR).Masked().Addr()
	for range n {
		address = address.Next()
	}
	return address.String()
}

func (s *Server) check() error {
	switch {
	case s.FlannelBackend != "vxlan" && s.FlannelBackend != "host-gw" && s.FlannelBackend != "none":
		return fmt.Errorf("the stand-in has no flannel-backend %q", s.FlannelBackend)
	case !slices.Contains([]string{"agent", "cluster", "pod", "disabled"}, s.EgressSelectorMode):
		return fmt.Errorf("invalid egress-selector-mode %s", s.EgressSelectorMode)
	case s.Datastore != "" && (!strings.HasPrefix(s.Datastore, "sqlite://"+s.Data.DB("state.db")+"?") || s.ClusterInit || s.Server != ""):
		return errors.New("the stand-in takes a datastore-endpoint only for the parameters of a lone server's state.db")
	case s.RestorePath != "" && !s.ClusterReset:
		return errors.New("invalid flag use; --cluster-reset required with --cluster-reset-restore-path")
	case s.ClusterReset && s.Server != "":
		return errors.New("cannot perform cluster-reset while server URL is set - remove server from configuration before resetting")
	case s.Server != "" && s.Token == "" && !layout.Exists(s.Data.DB("etcd/member/wal")):
		return errors.New("token is required to join a cluster")
	}
	return nil
}
