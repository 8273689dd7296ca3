package kubeadm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/base/release"
)

func TestWhereNFTCrashesKubeProxy(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for _, c := range []struct {
		nft, kubernetes string
		want            bool
	}{
		{"1.0.6", "v1.34.3", false}, {"1.1.3", "v1.34.3", true}, {"1.1.3", "v1.34.9", true}, {"1.1.6", "v1.35.4", true},
		{"1.1.6", "v1.35.12", false}, {"1.1.6", release.NewestKubernetes, false}, {"1.1.6", "v1.40.0", false},
	} {
		if err := os.WriteFile(filepath.Join(dir, "nft"), []byte("#!/bin/sh\necho 'nftables v"+c.nft+" (A Name #5)'\n"), 0o755); err != nil {
			t.Fatal(err)
		}
		if got := nftCrashesProxy(t.Context(), c.kubernetes); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOnlyEtcd37RefusesExperimentalFlags(t *testing.T) {
	flags := args{}.or(map[string]string{"quota-backend-bytes": "1", "experimental-compaction-batch-limit": "10"})
	for tag, refused := range map[string]bool{"3.6.8-0": false, "3.7.0-0": true, "mine": false, "": false} {
		if err := checkEtcdFlags(flags, tag); (err != nil) != refused {
			t.Errorf("%q: %v", tag, err)
		}
	}
}
