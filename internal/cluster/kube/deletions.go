package kube

import (
	"net/http"
	"path"
	"regexp"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// deletionLog watches the requests themselves, so that no caller can forget to report a deletion.
type deletionLog struct {
	next   http.RoundTripper
	report func(message string)
}

// objectPath matches the path of one object, or of its eviction.
var objectPath = regexp.MustCompile(`^/(?:api|apis/([^/]+))/[^/]+/(?:namespaces/([^/]+)/)?([^/]+)/([^/]+)(/eviction)?$`)

func (d deletionLog) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices || request.Method != http.MethodDelete && request.Method != http.MethodPost {
		return response, err
	}
	if m := objectPath.FindStringSubmatch(request.URL.Path); m != nil {
		object := strings.TrimSuffix(m[3]+"."+m[1], ".") + " " + path.Join(m[2], m[4])
		if m[5] != "" {
			d.report("evicted " + object)
		} else if request.Method == http.MethodDelete {
			d.report("deleted " + object)
		}
	}
	return response, nil
}

func (d deletionLog) CloseIdleConnections() { utilnet.CloseIdleConnectionsFor(d.next) }
