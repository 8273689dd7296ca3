package pki

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"
)

func TestAnInventorySeesEveryChange(t *testing.T) {
	var v Inventory
	path := filepath.Join(t.TempDir(), "a.crt")
	read := func(data []byte) Certificate {
		t.Helper()
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return v.Read([]Use{{Path: path}})[0]
	}
	old, _, errOld := cert.GenerateSelfSignedCertKey("old", nil, nil)
	renewed, _, errNew := cert.GenerateSelfSignedCertKey("new", nil, nil)
	if err := errors.Join(errOld, errNew); err != nil {
		t.Fatal(err)
	}
	if first, again := read(old), read(old); first.parsed == nil || first.parsed != again.parsed {
		t.Errorf("the same file was parsed again: %+v", again)
	}
	if c := read(renewed); !strings.HasPrefix(c.Subject, "new") {
		t.Errorf("renewed: %+v", c)
	}
	if c := read(nil); c.Error == "" {
		t.Errorf("emptied: %+v", c)
	}
}
