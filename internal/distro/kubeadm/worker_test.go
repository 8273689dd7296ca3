package kubeadm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

func TestAWaitForSigningEndsOnlyWithAVerdict(t *testing.T) {
	for want, status := range map[string]string{
		"PEM":                    `{"conditions": [{"type": "Approved"}], "certificate": "UEVN"}`,
		"Denied: Policy: not so": `{"conditions": [{"type": "Denied", "reason": "Policy", "message": "not so"}]}`,
	} {
		answers := []string{`{}`, "", `{"conditions": [{"type": "Approved"}]}`, status}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if answers[0] == "" {
				w.WriteHeader(http.StatusServiceUnavailable)
			} else {
				fmt.Fprintf(w, `{"status": %s}`, answers[0])
			}
			answers = answers[1:]
		}))
		api, err := kube.Dial(server.URL, nil, "")
		if err != nil {
			t.Fatal(err)
		}
		if signed, err := awaitSigning(t.Context(), api, "csr-1"); !strings.Contains(fmt.Sprint(string(signed), err), want) {
			t.Errorf("got %q and %v, want %s", signed, err, want)
		}
		server.Close()
	}
}
