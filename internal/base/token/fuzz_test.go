package token

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"
)

// FuzzParse also wraps each input as a token's content, since no mutation of
// the text would get past the checksum.
func FuzzParse(f *testing.F) {
	set, err := Generate([]string{"192.0.2.11:6443", "[2001:db8::1]:6443"}, time.Unix(2e9, 0))
	if err != nil {
		f.Fatal(err)
	}
	misplaced := set.Worker
	misplaced.Endpoints = []string{misplaced.Bearer() + "@192.0.2.11:6443"}
	for _, token := range []Token{set.Founder, set.ControlPlane, set.Worker, misplaced} {
		content, err := json.Marshal(token)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(content))
		f.Add(wrap(string(content)))
	}
	f.Add(set.Worker.Bearer())
	f.Add(wrap(strings.Repeat(" ", MaxSize)))

	f.Fuzz(func(t *testing.T, input string) {
		for _, text := range []string{input, wrap(input)} {
			token, err := Parse(text)
			if err == nil {
				checkAccepted(t, text, token)
				continue
			}
			// The content of a refused token may be a secret wherever it stands.
			for _, secret := range []string{set.Founder.Secret, set.ControlPlane.Secret, set.Worker.Secret} {
				if strings.Contains(err.Error(), secret) {
					t.Errorf("the error quotes a secret: %v", err)
				}
			}
		}
	})
}

func wrap(content string) string {
	body := base64.RawURLEncoding.EncodeToString([]byte(content))
	return prefix + "." + body + "." + checksum(body)
}

func checkAccepted(t *testing.T, text string, token Token) {
	t.Helper()
	if len(text) > MaxSize {
		t.Errorf("accepted %d bytes", len(text))
	}
	if name := ServerName(token.Cluster) + token.Bearer() + strings.Join(token.Endpoints, ""); strings.ContainsAny(name, "/@?# \r\n") {
		t.Errorf("accepted what would change a URL or a header: %q", name)
	}
	encoded := encode(t, token)
	if len(encoded) > MaxSize {
		return // Encoding spells out the fields that the text left out.
	}
	if again, err := Parse(encoded); err != nil || encode(t, again) != encoded {
		t.Errorf("%s came back as %s, %v", token, again, err)
	}
}

// FuzzOpenSealed seals a file, and then changes the box by a mask.
func FuzzOpenSealed(f *testing.F) {
	f.Add([]byte("very private"), []byte{})
	f.Add([]byte{}, []byte{1})
	f.Add([]byte("\xff\x00"), append(make([]byte, 200), 1))
	grant := Grant{Kind: ControlPlane, ID: "abcdef", Key: bytes.Repeat([]byte{7}, keySize)}
	other := Grant{Kind: ControlPlane, ID: "ghijkl", Key: grant.Key}
	const secret = "hunter2"

	f.Fuzz(func(t *testing.T, content, mask []byte) {
		files := map[string][]byte{"ca.key": content, secret: []byte(secret)}
		sealed, err := grant.Seal(files)
		if err != nil {
			t.Fatal(err)
		}
		if opened, err := grant.Open(sealed); err != nil || !maps.EqualFunc(opened, files, bytes.Equal) {
			t.Errorf("opened as %q, %v", opened, err)
		}
		if _, err := other.Open(sealed); err == nil {
			t.Error("a grant with another ID opens it")
		}

		masked := append(bytes.Clone(sealed), make([]byte, max(0, len(mask)-len(sealed)))...)
		for i, bits := range mask {
			masked[i] ^= bits
		}
		for _, altered := range [][]byte{masked, mask, sealed[:len(mask)%len(sealed)]} {
			if bytes.Equal(altered, sealed) {
				continue
			}
			if opened, err := grant.Open(altered); err == nil || opened != nil || strings.Contains(err.Error(), secret) {
				t.Errorf("an altered box gives %q, %v", opened, err)
			}
		}
	})
}
