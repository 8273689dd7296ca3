package backup

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/config"
)

func TestRequestsAreSignedWithEachKindOfCredentials(t *testing.T) {
	signed := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/role" {
			fmt.Fprintf(w, `{"AccessKeyId":"of-role","SecretAccessKey":"s","Token":"role-token","Expiration":%q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
			return
		}
		_, key, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		key, _, _ = strings.Cut(key, "/")
		signed <- key + " " + r.Header.Get("X-Amz-Security-Token")
		fmt.Fprint(w, "<ListBucketResult/>")
	}))
	defer server.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL+"/role")
	file := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(file, []byte("[default]\naws_access_key_id = of-file\naws_secret_access_key = s\naws_session_token = file-token\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, s3 := range map[string]config.S3{
		"fixed ": {AccessKey: "fixed", SecretKey: "s"}, "of-file file-token": {CredentialsFile: file}, "of-role role-token": {InstanceRole: true},
	} {
		cfg := config.Default()
		s3.URL, s3.Region = server.URL+"/backups", "here"
		cfg.Backup.S3 = s3
		bucket, err := OpenBucket(cfg)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := bucket.List(t.Context()); err != nil {
			t.Fatal(err)
		}
		if bucket.Close(); <-signed != want {
			t.Errorf("%+v does not sign as %q", s3, want)
		}
	}
}
