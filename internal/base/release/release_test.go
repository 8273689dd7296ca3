package release

import (
	"strings"
	"testing"
	"time"
)

func TestContainerdSteps(t *testing.T) {
	for from, want := range map[string]string{
		"v1.6.20": "v1.7.32 " + Containerd, "v1.7.9": Containerd, "v2.0.5": "v2.1.9 v2.2.10 " + Containerd,
		"v2.1.5": "v2.2.10 " + Containerd, "v2.3.0": Containerd, Containerd: "", "v2.4.3": "",
	} {
		if got := strings.Join(ContainerdSteps(from), " "); got != want {
			t.Errorf("from %s: got %q, want %q", from, got, want)
		}
	}
}

func TestSupportEndsAfterItsLastDay(t *testing.T) {
	last := time.Date(2026, 10, 27, 23, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		version string
		now     time.Time
		ended   bool
	}{{"v1.34.3", last, false}, {"v1.34.2+k3s1", last.Add(time.Hour), true}, {"v1.31.0", last, true}, {"v1.50.0", last.AddDate(20, 0, 0), false}} {
		if _, ended := KubernetesEnded(c.version, c.now); ended != c.ended {
			t.Errorf("%+v: got %v", c, ended)
		}
	}
}
