package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"

	"k8s.io/client-go/util/cert"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// Kubeconfig returns the administrator's kubeconfig, or the debug user's, with a server
// that other machines can reach: the given one, else the config's endpoint, else this node.
func (n *Node) Kubeconfig(ctx context.Context, server string, debugUser bool) ([]byte, error) {
	node := n.store.Get().Node
	if !node.HasCluster() {
		return nil, errors.New("this host has no cluster yet; 'kubetend up' makes one")
	}
	if !node.Config.Role.Votes() {
		return nil, errors.New("a worker holds no administrator's credentials; run this on a control plane")
	}
	access := driverOf(node.Config).Access(n.current().site)
	// This refuses a file that is left from another cluster.
	if _, err := n.kube.Get(access); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(access.Kubeconfig)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := pki.ParseKubeconfig(data)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", access.Kubeconfig, err)
	}
	if err := n.checkServerName(ctx, server); err != nil {
		return nil, err
	}
	if server != "" || node.Config.API.Endpoint == "" {
		kubeconfig.Cluster.Server = cmp.Or(server, access.Server)
	}
	if debugUser {
		user, err := n.debugUser(ctx)
		if err != nil {
			return nil, err
		}
		const name = "kubetend"
		kubeconfig.Config = &clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{name: kubeconfig.Cluster}, AuthInfos: map[string]*clientcmdapi.AuthInfo{catalog.DebugAccount: user},
			Contexts: map[string]*clientcmdapi.Context{catalog.DebugAccount: {Cluster: name, AuthInfo: catalog.DebugAccount}}, CurrentContext: catalog.DebugAccount,
		}
	}
	return kubeconfig.Marshal()
}

// CodeServerName refuses a kubeconfig whose clients would not trust the API server.
const CodeServerName problem.Code = "server-name"

// checkServerName asks the API server for its certificate. One that is down leaves the name unchecked.
func (n *Node) checkServerName(ctx context.Context, server string) error {
	w := n.current()
	u, errURL := url.Parse(server)
	roots, err := cert.NewPool(w.driver.Access(w.site).CA)
	if err = errors.Join(errURL, err); err != nil || server == "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, ServerName: u.Hostname(), MinVersion: tls.VersionTLS12}}
	conn, err := dialer.DialContext(ctx, "tcp", w.site.LocalAPI())
	if err == nil {
		conn.Close()
	} else if errors.As(err, new(x509.HostnameError)) {
		return &problem.Problem{
			Code: CodeServerName, Severity: problem.Error, Message: "the API server's certificate is not for " + u.Hostname(), Evidence: err.Error(),
			Remedy: "add that name to api.extraSANs first",
		}
	}
	return nil
}
