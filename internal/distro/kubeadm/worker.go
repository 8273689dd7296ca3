package kubeadm

import (
	"context"
	"crypto/x509/pkix"
	"fmt"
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
	"github.com/kubetend/kubetend/internal/problem"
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

func renderWorker(ctx context.Context, site distro.Site, live tree) (tree, error) {
	if _, err := live.kubeletPair().Verify(live[clusterCA.cert()]); err != nil {
		return nil, &problem.Problem{
			Code: CodeWorkerCredentials, Severity: problem.Error,
			Message:  fmt.Sprintf("%s or %s is missing, damaged or expired", kubeletClientCert, clusterCA.cert()),
			Evidence: err.Error(),
			Remedy:   "a worker cannot make them itself: run 'kubetend reset', then 'kubetend up --join TOKEN'",
		}
	}
	files, err := runPhases(ctx, tree{}, phase{"kubelet-start", site})
	if err != nil {
		return nil, err
	}
	files[clusterCA.cert()] = live[clusterCA.cert()]
	if site.Keys != nil {
		files[kubeletClientCert] = live[kubeletClientCert]
	}
	files[kubeletConf], err = pki.NewKubeconfig("https://"+proxy.Endpoint(site.Config), live[clusterCA.cert()],
		clientcmdapi.AuthInfo{ClientCertificate: kubeletClientCert, ClientKey: kubeletClientCert})
	return files, err
}
