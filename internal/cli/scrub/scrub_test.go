package scrub

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestShapes(t *testing.T) {
	const keyLine = "MHcCAQEEIBq3lT0yV8m1xw5Zc2Jd9KfR7uYtP4sN6aLhGe0iOvXboAoGCCqGSM49"
	s := New()
	// What is to be hidden is between the marks.
	for _, marked := range []string{
		`join with kubetend1.«eyJjbHVzdGVyIjoiYWJjZGVm.0a1b2c3d» now`,
		`as abcdef.«0123456789abcdef», twice`,
		`K10ab12::server:«hunter2» is set`,
		`got «eyJhbGciOiJSUzI1.eyJpc3MiOiJrdWJl.c2ln» back`,
		`map[Authorization:[Bearer «opaque-value»] X:[Basic «dXNlcjpwYXNz»]]`,
		`via http://«ann:p@ss»@proxy:3128/a@b`,
		`GET /blob?X-Amz-Signature=«0a1b»&page=2 as «AKIAABCDEFGHIJKLMNOP»`,
		`AGE-SECRET-KEY-«1QQPZRFR»`,
		`{"password":"«two \" words»","auth": "«YTpi»","user":"ann"}`,
		`msg="bad {\"secretKey\":\"«a b»\"}" n=1`,
		`AWS_SECRET_ACCESS_KEY=«a/b+c» PASSPHRASE='«a b»' k3s --agent-token «abc» --debug`,
		"a: b\n  etcd-s3-secret-key: «correct horse»\nc: d",
		"-----BEGIN EC PRIVATE KEY-----«\nT stdout F " + keyLine + "\nT stdout F AB==\n»-----END EC PRIVATE KEY-----",
		"«" + keyLine + "»\n-----END EC PRIVATE KEY-----",

		`--use-service-account-credentials=true --token-auth-file=/etc/tokens tokenFile: /a`,
		`invalid bearer token, for taint key="node.kubernetes.io/not-ready"`,
		`https://registry.test/pause@sha256:` + strings.Repeat("0a", 32),
	} {
		text, want := "", ""
		for i, piece := range strings.Split(strings.ReplaceAll(marked, "»", "«"), "«") {
			if text += piece; i%2 == 1 {
				piece = Hidden
			}
			want += piece
		}
		if got := s.Text(text); got != want {
			t.Errorf("\n got: %s\nwant: %s", got, want)
		}
	}
}

func TestKnownValues(t *testing.T) {
	s := New()
	for _, secret := range []string{`a "b"&c`, "http://ann:p%40ssw0rd@proxy", "debug: true\nagent-token: 'in-yaml'", "6789abcd", "abc", "true"} {
		s.Add(secret)
	}
	s.Learn(`{"user": "annabel", "secret": "in\u0026json"}`)
	for text, want := range map[string]string{
		`a "b"&c, a \"b\"&c, a \\\"b\\\"&c, a \"b\"\u0026c`: "#, #, #, #",
		`a+%22b%22%26c, YSAiYiImYw==`:                       "#, #==",
		`p@ssw0rd, p%40ssw0rd, in-yaml, in&json`:            "#, #, #, #",
		`abcdef.0123456789abcdef`:                           "abcdef.#",
		`annabel says abc is true`:                          "annabel says abc is true",
	} {
		if got := s.Text(text); got != strings.ReplaceAll(want, "#", Hidden) {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func FuzzJSONStaysJSON(f *testing.F) {
	f.Add("1234", `password="1234`)
	f.Add(`", "`, "token=a\\\n\xff")
	f.Fuzz(func(t *testing.T, secret, text string) {
		s := New()
		s.Add(secret)
		data, err := json.Marshal([]any{1234, text, secret, text + secret})
		if clean := s.JSON(data); err != nil || !json.Valid(clean) {
			t.Errorf("%s became %s: %v", data, clean, err)
		}
	})
}
