package checks

import (
	"strings"
	"testing"
	"time"
)

func TestWhichHostRuntimesAreOld(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		kubernetes, containerd, runc string
		want                         []string
	}{
		{"v1.37.3", "2.3.7", "1.5.4", nil},
		{"v1.37.3", "", "", nil},
		{"v1.34.3", "2.0.5", "1.4.5", nil},
		{"v1.37.3", "2.0.5", "1.4.5", []string{"list v2.3 or later"}},
		{"v1.34.3", "1.6.20~ds1", "1.1.5", []string{"containerd 1.6.20~ds1 ended", "runc 1.1.5 has ended"}},
	} {
		got := oldRuntime(c.kubernetes, c.containerd, c.runc, now)
		for i, want := range c.want {
			if i < len(got) && !strings.Contains(got[i], want) {
				t.Errorf("%+v: got %q", c, got)
			}
		}
		if len(got) != len(c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
