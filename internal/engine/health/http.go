package health

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// NewClient returns a client for health endpoints. It ignores any proxy, and
// keeps its connection so that a probe costs no handshake.
func NewClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:     config,
		TLSHandshakeTimeout: probeTimeout,
		IdleConnTimeout:     30 * time.Second,
	}}
}

// Get asks a health endpoint. If the answer lists its checks as Kubernetes's
// do, the error quotes those that failed.
func Get(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	if err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	var quoted strings.Builder
	for line := range strings.Lines(string(body)) {
		if !strings.HasPrefix(line, "[+]") && quoted.Len() < 1000 {
			quoted.WriteString(line)
		}
	}
	return fmt.Errorf("%s answered %s\n%s", url, response.Status, strings.TrimSpace(quoted.String()))
}
