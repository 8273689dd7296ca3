package eve

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/eve/overlay"
)

func TestABadOverrideLeavesTheLastGoodOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "override.yaml")
	var f overlay.Files
	for _, step := range []struct {
		text    string
		refused bool
	}{{"debug: true", false}, {"node-ip: 192.0.2.1", true}, {"[", true}, {"debug: true", false}} {
		if err := errors.Join(os.WriteFile(path, []byte(step.text), 0o600), readOverride(&f, path)); err != nil {
			t.Fatal(err)
		}
		if f.Override != "debug: true" || (f.OverrideRefusal != "") != step.refused {
			t.Errorf("after %q: %q is in force, with the refusal %q", step.text, string(f.Override), f.OverrideRefusal)
		}
	}
}

func TestOnlyTheOldClustersRegistrationIsTakenAway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "registration.yaml")
	var f overlay.Files
	for i, step := range []struct {
		text                 string
		ours, leaving, stays bool
	}{
		{text: "old", ours: true, stays: true},
		{text: "next", stays: true},
		{text: "next", leaving: true, stays: true},
		{text: "old", leaving: true},
		// EVE has put the node in the same cluster again.
		{text: "old", leaving: true, stays: true},
	} {
		if err := errors.Join(os.WriteFile(path, []byte(step.text), 0o600), readRegistration(&f, path, step.ours, step.leaving)); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(path); (err == nil) != step.stays || f.Registration != step.stays {
			t.Errorf("step %d: the file gives %v, and the record %t", i, err, f.Registration)
		}
	}
}
