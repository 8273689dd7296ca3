package config

import (
	"os"
	"path/filepath"
	"testing"
)

func TestEVEIsReadBeforeItsVolume(t *testing.T) {
	const start = "apiVersion: kubetend/v1\nkind: NodeConfig\n"
	for text, want := range map[string]struct{ enabled, fails bool }{
		start: {},
		start + "eve: {enabled: true}\nproxy: {httpFile: /on/the/volume}\nlabels: 3": {enabled: true},
		start + "eve: {enabled: perhaps}":                                            {fails: true},
		start + "eve: {enabled: true":                                                {fails: true},
	} {
		file := filepath.Join(t.TempDir(), "node.yaml")
		must(t, os.WriteFile(file, []byte(text), 0o600))
		if got, err := (Loader{}).EVE(file, ""); got.Enabled != want.enabled || (err != nil) != want.fails {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}
