package config

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// visitStrings calls visit for every text key below t, also within lists and maps.
func visitStrings(p path, t reflect.Type, visit func(path, reflect.Type)) {
	switch {
	case parsesItself(t):
	case t.Kind() == reflect.String:
		visit(p, t)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Map:
		visitStrings(p.index(0), t.Elem(), visit)
	case t.Kind() == reflect.Struct:
		for _, f := range fieldsOf(t) {
			visitStrings(p.key(f.key), f.typ, visit)
		}
	}
}

func TestSecretKeysAreHiddenByTheirType(t *testing.T) {
	notSecret := []string{"taints[0].key", "backup.s3.accessKey"}
	var hidden []string
	visitStrings(nil, reflect.TypeFor[Node](), func(p path, typ reflect.Type) {
		secret := typ == reflect.TypeFor[Secret]()
		if !secret && suggestsSecret(strings.TrimSuffix(p.String(), "[0]")) && !slices.Contains(notSecret, p.String()) {
			t.Errorf("%s is named like a secret; give it the type Secret, or list it in this test", p)
		}
		if secret && !isSecretKey(p) {
			t.Errorf("a plan would show %s", p)
		}
		if !secret && isSecretKey(p) {
			hidden = append(hidden, p.String())
		}
	})
	if want := []string{"addons[0].patches[0].patch"}; !slices.Equal(hidden, want) {
		t.Errorf("hidden without being of the type Secret: %q, want %q", hidden, want)
	}
}

func TestPrintingASecretHidesIt(t *testing.T) {
	join := Join{Token: "hunter2"}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v %s %[2]q\n", join, join.Token)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("join", "token", join.Token)
	if strings.Contains(out.String(), "hunter2") {
		t.Error(out.String())
	}
}
