package kube

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyDeletionsThatHappenAreReported(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/missing") {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for call, want := range map[string]string{
		"DELETE /api/v1/namespaces/a/secrets/b":           "deleted secrets a/b",
		"DELETE /api/v1/namespaces/a":                     "deleted namespaces a",
		"DELETE /api/v1/nodes/n1":                         "deleted nodes n1",
		"DELETE /apis/apps/v1/namespaces/a/deployments/b": "deleted deployments.apps a/b",
		"POST /api/v1/namespaces/a/pods/b/eviction":       "evicted pods a/b",
		"POST /api/v1/namespaces/a/pods":                  "",
		"GET /api/v1/nodes/n1":                            "",
		"DELETE /api/v1/nodes/missing":                    "",
	} {
		method, path, _ := strings.Cut(call, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, server.URL+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		response, err := deletionLog{http.DefaultTransport, func(message string) { got += message }}.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		if response.Body.Close(); got != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}
