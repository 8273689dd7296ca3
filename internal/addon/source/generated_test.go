package source

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/kubetend/kubetend/internal/addon/manifest"
)

func TestAGeneratedPasswordOutlastsAnUpgrade(t *testing.T) {
	render := func(password, certificate, host string) ([]*manifest.Object, []byte) {
		encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
		objects, err := manifest.Parse("chart", fmt.Appendf(nil, `{apiVersion: v1, kind: Secret, metadata: {name: db},
  data: {password: %q, url: %q, tls.crt: %q}, stringData: {host: %q, htpasswd: "app:$2a$%x"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {login: %q}}`,
			encode(password), encode("db://app:"+password+"@"+host), encode("-----BEGIN\n"+certificate+"\nEND-----"), host, sha256.Sum256([]byte(password)), "app:"+password))
		must(t, err)
		part, err := partOf(objects)
		must(t, err)
		return objects, part.Objects
	}
	_, installed := render(`0ld<"pass>`, "old", "first.example.com")
	first, upgraded := render("aaaaaaaaaa", "new", "second.example.com")
	second, _ := render("bbbbbbbbbb", "any", "second.example.com")
	_, want := render(`0ld<"pass>`, "new", "second.example.com")

	if got, err := findGenerated(first, second).Keep(upgraded, installed); err != nil || string(got) != string(want) {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}
