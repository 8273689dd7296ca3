package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// Request is what a worker asks for by annotating its own Node, as it has no
// right to do it itself.
type Request string

// The requests.
const (
	NoRequest Request = ""
	// RequestLock asks for the disruption lock. The worker keeps the lock until it has no request.
	RequestLock  Request = "turn"
	RequestDrain Request = "drain"
	RequestLeave Request = "leave"
)

// Drained is the answer to RequestDrain once the drain is done. Until then, the answer says what blocks it.
const Drained = "drained"

// Ask sets a Node's request. If the request is new, it also clears the answer.
func Ask(ctx context.Context, api kube.API, name string, request Request) error {
	return ask(ctx, api, name, request, "")
}

// AskForLock requests the disruption lock, and records the purpose.
func AskForLock(ctx context.Context, api kube.API, lock Lock) error {
	return ask(ctx, api, lock.Holder, RequestLock, lock.For)
}

const purposeAnnotation = "kubetend.io/request-purpose"

func ask(ctx context.Context, api kube.API, name string, request Request, purpose string) error {
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		if Request(node.Annotations[requestAnnotation]) == request {
			return nil
		}
		delete(node.Annotations, answerAnnotation)
		delete(node.Annotations, requestAnnotation)
		if delete(node.Annotations, purposeAnnotation); purpose != "" {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, purposeAnnotation, purpose)
		}
		if request != NoRequest {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, requestAnnotation, string(request))
		}
		return nil
	})
}

func answer(ctx context.Context, api kube.API, n Node, text string) error {
	if n.Answer == text {
		return nil
	}
	return kube.ChangeNode(ctx, api, n.Name, func(node *corev1.Node) error {
		// An answer must not outlive its request.
		if Request(node.Annotations[requestAnnotation]) == n.Request {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, answerAnnotation, text)
		}
		return nil
	})
}
