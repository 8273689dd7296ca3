package kube

import (
	"errors"
	"net/http"

	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchv1 "k8s.io/client-go/kubernetes/typed/batch/v1"
	certificatesv1 "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	networkingv1 "k8s.io/client-go/kubernetes/typed/networking/v1"
	rbacv1 "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
)

// API is the part of client-go's clientset that kubetend uses. The whole of it
// would link a client for every version of every group.
type API interface {
	AppsV1() appsv1.AppsV1Interface
	BatchV1() batchv1.BatchV1Interface
	CertificatesV1() certificatesv1.CertificatesV1Interface
	CoordinationV1() coordinationv1.CoordinationV1Interface
	CoreV1() corev1.CoreV1Interface
	NetworkingV1() networkingv1.NetworkingV1Interface
	RbacV1() rbacv1.RbacV1Interface
}

type groups struct {
	apps         *appsv1.AppsV1Client
	batch        *batchv1.BatchV1Client
	certificates *certificatesv1.CertificatesV1Client
	coordination *coordinationv1.CoordinationV1Client
	core         *corev1.CoreV1Client
	networking   *networkingv1.NetworkingV1Client
	rbac         *rbacv1.RbacV1Client
}

func newGroups(config *rest.Config, client *http.Client) (*groups, error) {
	var g groups
	var errs [7]error
	g.apps, errs[0] = appsv1.NewForConfigAndClient(config, client)
	g.certificates, errs[1] = certificatesv1.NewForConfigAndClient(config, client)
	g.coordination, errs[2] = coordinationv1.NewForConfigAndClient(config, client)
	g.core, errs[3] = corev1.NewForConfigAndClient(config, client)
	g.networking, errs[4] = networkingv1.NewForConfigAndClient(config, client)
	g.rbac, errs[5] = rbacv1.NewForConfigAndClient(config, client)
	g.batch, errs[6] = batchv1.NewForConfigAndClient(config, client)
	return &g, errors.Join(errs[:]...)
}

func (g *groups) AppsV1() appsv1.AppsV1Interface                         { return g.apps }
func (g *groups) BatchV1() batchv1.BatchV1Interface                      { return g.batch }
func (g *groups) CertificatesV1() certificatesv1.CertificatesV1Interface { return g.certificates }
func (g *groups) CoordinationV1() coordinationv1.CoordinationV1Interface { return g.coordination }
func (g *groups) CoreV1() corev1.CoreV1Interface                         { return g.core }
func (g *groups) NetworkingV1() networkingv1.NetworkingV1Interface       { return g.networking }
func (g *groups) RbacV1() rbacv1.RbacV1Interface                         { return g.rbac }
