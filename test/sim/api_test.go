package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// identity is who a client says it is: an administrator, a node, or the bearer of a token.
type identity struct {
	CA     string
	Admin  bool
	Node   string
	Bearer string
}

// connections implements [kube.Connections].
type connections struct {
	*process
	open sync.Map
}

func (c *connections) Get(access kube.Access) (*kube.Connection, error) {
	text, errText := c.files().ReadFile(access.Pair)
	ca, errCA := c.files().ReadFile(access.CA)
	key := [3]string{access.Server, string(text), string(ca)}
	if api, found := c.open.Load(key); found {
		return api.(*kube.Connection), nil
	}
	who, _ := decode[identity](text)
	if err := errors.Join(errText, errCA); err != nil || who.CA != string(ca) {
		return nil, &problem.Problem{Code: kube.StaleKubeconfig, Severity: problem.Error, Message: access.Pair + " holds no credentials of this cluster"}
	}
	api, err := kube.Over(access.Server, apiTransport{c.process, who})
	c.open.Store(key, api)
	return api, err
}

// dialer implements [cluster.Dialer].
type dialer struct{ *process }

func (d dialer) Dial(t token.Token, endpoint string) (*kube.Connection, error) {
	return kube.Over("https://"+endpoint, apiTransport{d.process, identity{CA: string(t.CAPEM()), Bearer: t.Bearer()}})
}

func (d dialer) ShakeHands(ctx context.Context, t token.Token, endpoint string) error {
	_, err := d.connect(ctx, endpoint, string(t.CAPEM()))
	if errors.Is(err, errWrongCA) {
		return &problem.Problem{Code: cluster.CodeWrongCA, Severity: problem.Error, Message: "the server at " + endpoint + " does not have the CA that the token pins"}
	}
	return err
}

var errWrongCA = errors.New("certificate signed by unknown authority")

func (p *process) connect(ctx context.Context, address, ca string) (server *machine, err error) {
	err = p.observe(func() (err error) {
		server, err = p.serverAt(p.host, address, ca)
		return err
	})
	return server, timeOut(ctx, cmp.Or(ctx.Err(), err))
}

// serverAt returns the host whose API server answers at an address. The proxy on the loopback leads to any that is ready.
func (w *world) serverAt(from *machine, address, ca string) (*machine, error) {
	if address == proxyAddress {
		backends, _ := decode[[]string](from.disk.read(backendsFile))
		for _, backend := range backends {
			if h, err := w.serverAt(from, backend, ca); err == nil && w.serves(h) {
				return h, nil
			}
		}
		return nil, errRefused
	}
	switch h := w.hostAt(from, address); {
	case h == nil:
		return nil, errSilent
	case !h.pods[apiPod].up():
		return nil, errRefused
	case h.pods[apiPod].manifest.CA != ca:
		return nil, errWrongCA
	default:
		return h, nil
	}
}

// serves reports whether a host's API server is ready.
func (w *world) serves(h *machine) bool {
	if !h.pods[apiPod].up() {
		return false
	}
	g := w.groupOf(h)
	return g.quorum && !g.data.members[g.data.find(g.self)].learner
}

// apiTransport is the API servers as client-go sees them.
type apiTransport struct {
	*process
	who identity
}

type apiRequest struct {
	objectKey
	kind                             schema.GroupVersionKind
	method, subresource, contentType string
	query                            url.Values
	body                             []byte
	object                           kruntime.Object
}

func parseRequest(request *http.Request) apiRequest {
	r := apiRequest{method: request.Method, contentType: request.Header.Get("Content-Type"), query: request.URL.Query()}
	parts := strings.Split(strings.Replace(request.URL.Path, "/api/", "/apis//", 1), "/")[2:]
	version, parts := schema.GroupVersion{Group: parts[0], Version: parts[1]}, parts[2:]
	if parts[0] == "namespaces" {
		r.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.resource, r.name, r.subresource = parts[0], parts[1], parts[2]
	r.kind = version.WithKind(map[string]string{
		"nodes": "Node", "pods": "Pod", "configmaps": "ConfigMap", "secrets": "Secret", "networkpolicies": "NetworkPolicy",
	}[r.resource])
	if request.Body != nil {
		r.body = must(io.ReadAll(request.Body))
		// A patch is no object.
		r.object, _, _ = scheme.Codecs.UniversalDeserializer().Decode(r.body, nil, nil)
	}
	if r.method == http.MethodPost && r.name == "" {
		r.name = metaOf(r.object).GetName()
	}
	return r
}

func (r apiRequest) selection() selection {
	return selection{r.resource, r.namespace, must(labels.Parse(r.query.Get("labelSelector"))), must(fields.ParseSelector(r.query.Get("fieldSelector")))}
}

func (t apiTransport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	server, err := t.connect(request.Context(), request.URL.Host, t.who.CA)
	if err != nil {
		return nil, err
	}
	readyz := request.URL.Path == "/readyz"
	var r apiRequest
	if !readyz {
		r = parseRequest(request)
	}
	var answer kruntime.Object
	err = t.observe(func() (err error) {
		switch {
		case !t.serves(server) && readyz:
			return apierrors.NewServiceUnavailable("etcd failed")
		case !t.serves(server):
			return errSilent
		case r.query.Has("watch"):
			response = t.watch(request.Context(), server, r) //nolint:bodyclose // The client does.
		case !readyz:
			answer, err = t.serve(t.groupOf(server), r)
		}
		return err
	})
	if status, refused := errors.AsType[*apierrors.StatusError](err); refused {
		return respond(int(status.ErrStatus.Code), kruntime.ContentTypeProtobuf, marshal(&status.ErrStatus)), nil
	} else if err != nil || response != nil {
		return response, timeOut(request.Context(), err)
	}
	return respond(http.StatusOK, kruntime.ContentTypeProtobuf, marshal(cmp.Or[kruntime.Object](answer, &metav1.Status{Status: metav1.StatusSuccess}))), nil
}

func (t apiTransport) serve(g group, r apiRequest) (kruntime.Object, error) {
	old := g.data.objects[r.objectKey]
	switch err := t.authorize(g.data, r); {
	case err != nil:
		return nil, err
	case r.query.Has("dryRun"):
		return cmp.Or(r.object, old), nil
	case r.method == http.MethodGet && r.name == "" && r.kind.Kind == "":
		return nil, apierrors.NewNotFound(r.groupResource(), "")
	case r.method == http.MethodGet && r.name == "":
		return listOf(g.data, r), nil
	case r.method == http.MethodGet && old == nil:
		return nil, apierrors.NewNotFound(r.groupResource(), r.name)
	case r.method == http.MethodGet:
		return old, nil
	}
	object, err := r.written(old)
	if err != nil {
		return nil, err
	}
	write := func() error {
		t.checkLockChange(t.host, old, object)
		return t.update(g, func(c *contents) error { c.store(r.objectKey, object); return nil })
	}
	// A leader renews its Lease for ever, whatever else the node does.
	if r.resource == "leases" {
		return object, write()
	}
	return object, t.pass("API: "+strings.ToLower(r.method)+" "+r.resource, lasting, write)
}

// authorize has the rights that kubetend gives. A node writes only its own Node, and a token nothing.
func (t apiTransport) authorize(c *contents, r apiRequest) error {
	readable := r.resource == "nodes" || r.objectKey == recordKey()
	if id, secret, isToken := strings.Cut(t.who.Bearer, "."); isToken {
		if stored := objectAt[*corev1.Secret](c, objectKey{"secrets", metav1.NamespaceSystem, "bootstrap-token-" + id}); stored == nil || string(stored.Data["token-secret"]) != secret {
			return apierrors.NewUnauthorized("unknown token")
		}
		readable = readable || r.namespace == corev1.NamespaceNodeLease || r.resource == "secrets" && r.name == "kubetend-join-"+id
	} else {
		selected := r.query.Get("fieldSelector")
		readable = readable || r.name == kube.KubeProxy || selected == "metadata.name="+recordKey().name || r.resource == "pods" && slices.Contains(strings.Split(selected, ","), "spec.nodeName="+t.who.Node)
	}
	if t.who.Admin || r.method == http.MethodGet && readable || r.objectKey == nodeKey(t.who.Node) && r.method != http.MethodDelete {
		return nil
	}
	return apierrors.NewForbidden(r.groupResource(), r.name, errors.New("it is no administrator"))
}

func listOf(c *contents, r apiRequest) kruntime.Object {
	list, found := must(scheme.Scheme.New(r.kind.GroupVersion().WithKind(r.kind.Kind+"List"))), r.selection().of(c)
	var items []kruntime.Object
	for _, key := range sortedKeys(found) {
		items = append(items, found[key])
	}
	list.(metav1.ListInterface).SetResourceVersion(strconv.FormatInt(c.revision, 10))
	return must(list, meta.SetList(list, items))
}

// marshal works on a copy, as the encoder needs the kind in the object.
func marshal(object kruntime.Object) []byte {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	object = must(object.DeepCopyObject(), err)
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	return must(kruntime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object))
}

func respond(code int, contentType string, body []byte) *http.Response {
	return &http.Response{StatusCode: code, Status: http.StatusText(code), Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(body))}
}
