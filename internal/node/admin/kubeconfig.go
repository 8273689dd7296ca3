package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/node/member"
)

// Kubeconfig returns the administrator's kubeconfig, or the debug user's, with a server
// that other machines can reach: the given one, else the config's endpoint, else this node.
func (a *Admin) Kubeconfig(ctx context.Context, server string, debugUser bool) ([]byte, error) {
	node := a.Store.Get().Node
	if !node.HasCluster() {
		return nil, errors.New("this host has no cluster yet; 'kubetend up' makes one")
	}
	if !node.Config.Role.Votes() {
		return nil, errors.New("a worker holds no administrator's credentials; run this on a control plane")
	}
	access := a.Drivers.Of(node.Config).Access(a.Current().Node)
	// This refuses a file that is left from another cluster.
	if _, err := a.Kube.Get(access); err != nil {
		return nil, err
	}
	data, err := a.Disk.ReadFile(access.Kubeconfig)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := pki.ParseKubeconfig(data)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", access.Kubeconfig, err)
	}
	if err := a.checkServerName(ctx, server); err != nil {
		return nil, err
	}
	if server != "" || node.Config.API.Endpoint == "" {
		kubeconfig.Cluster.Server = cmp.Or(server, access.Server)
	}
	if debugUser {
		user, err := a.debugUser(ctx)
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

// checkServerName checks that the API server's certificate is valid for the
// name in server. It skips the check if the API server is down.
func (a *Admin) checkServerName(ctx context.Context, server string) error {
	m := a.Current()
	u, errURL := url.Parse(server)
	roots, err := cert.NewPool(m.Driver.Access(m.Node).CA)
	if err = errors.Join(errURL, err); err != nil || server == "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, member.PeerTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, ServerName: u.Hostname(), MinVersion: tls.VersionTLS12}}
	conn, err := dialer.DialContext(ctx, "tcp", m.Node.LocalAPI())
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

// debugUser returns the credentials of the add-on debug-user.
func (a *Admin) debugUser(ctx context.Context) (*clientcmdapi.AuthInfo, error) {
	_, api, err := a.administrator(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, catalog.DebugAccount, metav1.GetOptions{})
	if err == nil && len(secret.Data["token"]) == 0 {
		err = errors.New("the controller manager has not issued it yet")
	}
	if err != nil {
		return nil, fmt.Errorf("read the token of the add-on debug-user: %w", err)
	}
	return &clientcmdapi.AuthInfo{Token: string(secret.Data["token"])}, nil
}
