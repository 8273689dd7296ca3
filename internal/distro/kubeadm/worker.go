package kubeadm

import (
	"bytes"
	"context"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/pki"
)

// signingTimeout covers the election of a controller manager.
const signingTimeout = time.Minute

// requestKubeletCert does what kubelet's own bootstrap would. Doing it here
// keeps the token off kubelet's disk, and lets the node claim its name first.
func requestKubeletCert(ctx context.Context, api kubernetes.Interface, name string) ([]byte, error) {
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}, nil, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, signingTimeout)
	defer cancel()
	usages := []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	csrName, uid, err := csr.RequestCertificateWithContext(ctx, api, request, "", certificatesv1.KubeAPIServerClientKubeletSignerName, nil, usages, key)
	if err != nil {
		return nil, fmt.Errorf("ask for kubelet's certificate: %w", err)
	}
	certPEM, err := csr.WaitForCertificate(ctx, api, csrName, uid)
	if err != nil {
		return nil, health.Failing("the cluster has not signed kubelet's certificate", csrName+": "+err.Error(),
			"see 'kubectl get csr', and 'kubetend logs kube-controller-manager' on a control plane")
	}
	return slices.Concat(certPEM, keyPEM), nil
}

// salvage replaces a worker's credentials with their other copies on the host.
func (t tree) salvage() {
	for _, path := range []string{kubeletConf, copyOf(kubeletConf)} {
		if k, err := pki.ParseKubeconfig(readTree(path)[path]); err == nil && !parses(t[clusterCA.cert()]) {
			t[clusterCA.cert()] = k.Cluster.CertificateAuthorityData
		}
	}
	// kubelet keeps each certificate that it has had.
	earlier, _ := filepath.Glob(kubeletPKI + "/kubelet-client-*.pem") // The pattern is sound.
	for _, path := range slices.Backward(earlier) {
		if _, err := t.kubeletPair().Verify(t[clusterCA.cert()]); err != nil {
			t[kubeletClientCert] = readTree(path)[path]
		}
	}
}

func renderWorker(ctx context.Context, site distro.Site, live tree) (tree, error) {
	was := live[kubeletClientCert]
	if site.Founded {
		live.salvage()
	}
	if _, err := live.kubeletPair().Verify(live[clusterCA.cert()]); err != nil {
		return nil, distro.CredentialsLost(kubeletClientCert, err)
	}
	files, err := runPhases(ctx, tree{}, phase{"kubelet-start", site})
	if err != nil {
		return nil, err
	}
	files[clusterCA.cert()] = live[clusterCA.cert()]
	if site.Keys != nil || !bytes.Equal(was, live[kubeletClientCert]) {
		files[kubeletClientCert] = live[kubeletClientCert]
	}
	files[kubeletConf], err = pki.NewKubeconfig("https://"+proxy.Endpoint(site.Config), live[clusterCA.cert()],
		clientcmdapi.AuthInfo{ClientCertificate: kubeletClientCert, ClientKey: kubeletClientCert})
	return files, err
}
