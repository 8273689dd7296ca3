package token

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func generate(t *testing.T) Set {
	t.Helper()
	set, err := Generate([]string{"192.0.2.11:6443", "[2001:db8::1]:6443"}, time.Now().Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func encode(t *testing.T, token Token) string {
	t.Helper()
	text, err := token.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestATokenSurvivesTheWayToItsNode(t *testing.T) {
	set := generate(t)
	for _, want := range []Token{set.Founder, set.ControlPlane, set.Worker} {
		text := encode(t, want)
		got, err := Parse("\ufeff  " + text[:70] + "\r\n" + text[70:] + "\n")
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s came back as %s, %v", want, got, err)
		}
		if shown := fmt.Sprintf("%v %s %+v", got, got, got); strings.Contains(shown, want.Secret) {
			t.Errorf("printing shows the secret: %s", shown)
		}
	}
	if w := set.Worker; w.CAKey != nil || w.Key != nil || w.Grants != nil {
		t.Error("a worker's token holds keys")
	}
}

func TestADamagedTokenIsRefusedAndNotQuoted(t *testing.T) {
	text := encode(t, generate(t).Worker)
	for i := range text {
		for _, damaged := range []string{text[:i], text[:i] + "_" + text[i:]} {
			if _, err := Parse(damaged); err == nil || strings.Contains(err.Error(), text[20:40]) {
				t.Fatalf("damaged at %d: %v", i, err)
			}
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	altered := func(change func(*Token)) string {
		token := generate(t).ControlPlane
		change(&token)
		return encode(t, token)
	}
	for text, want := range map[string]string{
		"abcdef.0123456789abcdef":                                       "not a kubetend token",
		"kubetend2.e30.00000000":                                        "newer kubetend",
		strings.Repeat("k", MaxSize+1):                                  "longer than",
		altered(func(t *Token) { t.Endpoints = []string{"a/b?c:443"} }): "not host:port",
		altered(func(t *Token) { t.Cluster = "../x" }):                  "names no cluster",
		altered(func(t *Token) { t.Key = nil }):                         "malformed",
		altered(func(t *Token) { t.Kind = Founder }):                    "no CA key",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyItsOwnGrantOpensTheKeys(t *testing.T) {
	grant := NewGrant(ControlPlane, time.Now())
	files := map[string][]byte{"ca.key": []byte("very private")}
	sealed, err := grant.Seal(files)
	if err != nil || bytes.Contains(sealed, []byte("ca.key")) {
		t.Fatalf("sealed as %q, %v", sealed, err)
	}
	if opened, err := grant.Open(sealed); err != nil || !reflect.DeepEqual(opened, files) {
		t.Errorf("opened as %q, %v", opened, err)
	}
	for _, other := range []Grant{NewGrant(ControlPlane, time.Now()), NewGrant(Worker, time.Now())} {
		if _, err := other.Open(sealed); err == nil {
			t.Errorf("a %s opens them", other)
		}
	}
}
