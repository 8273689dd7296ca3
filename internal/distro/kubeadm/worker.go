package kubeadm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
)

const (
	// signingTimeout covers the election of a controller manager.
	signingTimeout = time.Minute
	signingPoll    = 100 * time.Millisecond
)

// requestKubeletCert does what kubelet's own bootstrap would. Doing it here
// keeps the token off kubelet's disk, and lets the node claim its name first.
func requestKubeletCert(ctx context.Context, api kube.API, name string) ([]byte, error) {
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
	csr, err := api.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("ask for kubelet's certificate: %w", err)
	}
	certPEM, err := awaitSigning(ctx, api, csr.Name)
	if err != nil {
		return nil, health.Failing("the cluster has not signed kubelet's certificate", csr.Name+": "+err.Error(),
			"see 'kubectl get csr', and 'kubetend logs kube-controller-manager' on a control plane")
	}
	return slices.Concat(certPEM, keyPEM), nil
}

// awaitSigning retries requests that fail, for example while an API server restarts.
func awaitSigning(ctx context.Context, api kube.API, name string) ([]byte, error) {
	for {
		csr, err := api.CertificatesV1().CertificateSigningRequests().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, err
		} else if err == nil {
			for _, c := range csr.Status.Conditions {
				if c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed {
					return nil, fmt.Errorf("%s: %s: %s", c.Type, c.Reason, c.Message)
				}
			}
			if len(csr.Status.Certificate) > 0 {
				return csr.Status.Certificate, nil
			}
		}
		if stopped := delay.Sleep(ctx, signingPoll); stopped != nil {
			return nil, cmp.Or(err, stopped)
		}
	}
}

// salvage replaces a worker's damaged credentials with other copies on the host.
func (t tree) salvage() {
	for _, path := range []string{kubeletConf, copyOf(kubeletConf)} {
		if k, err := pki.ParseKubeconfig(readTree(path)[path]); err == nil && !parses(t[clusterCA.cert()]) {
			t[clusterCA.cert()] = k.Cluster.CertificateAuthorityData
		}
	}
	// kubelet keeps each certificate that it has had.
	earlier, _ := filepath.Glob(kubeletPKI + "/kubelet-client-*.pem") // The pattern is valid.
	for _, path := range slices.Backward(earlier) {
		if _, err := t.kubeletPair().Verify(t[clusterCA.cert()]); err != nil {
			t[kubeletClientCert] = readTree(path)[path]
		}
	}
}

func renderWorker(ctx context.Context, node distro.Node, live tree) (tree, error) {
	was := live[kubeletClientCert]
	if node.Founded {
		live.salvage()
	}
	if _, err := live.kubeletPair().Verify(live[clusterCA.cert()]); err != nil {
		return nil, distro.CredentialsLost(kubeletClientCert, err)
	}
	files, err := runPhases(ctx, tree{}, phase{"kubelet-start", node})
	if err != nil {
		return nil, err
	}
	files[clusterCA.cert()] = live[clusterCA.cert()]
	if node.Keys != nil || !bytes.Equal(was, live[kubeletClientCert]) {
		files[kubeletClientCert] = live[kubeletClientCert]
	}
	files[kubeletConf], err = pki.NewKubeconfig("https://"+proxy.Endpoint(node.Config), live[clusterCA.cert()],
		clientcmdapi.AuthInfo{ClientCertificate: kubeletClientCert, ClientKey: kubeletClientCert})
	return files, err
}
