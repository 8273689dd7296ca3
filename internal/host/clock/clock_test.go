package clock

import (
	"path/filepath"
	"testing"
	"time"
)

func TestAClockThatGoesBack(t *testing.T) {
	issued := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		now    time.Time
		behind bool
	}{
		"boots in 1970":           {time.Unix(0, 0), true},
		"steps back ten hours":    {issued.Add(-10 * time.Hour), true},
		"is corrected by seconds": {issued.Add(-30 * time.Second), false},
		"was off for 400 days":    {issued.AddDate(0, 0, 400), false},
	} {
		now := issued
		clock := Clock{filepath.Join(t.TempDir(), "time"), func() time.Time { return now }, func(to time.Time) error { now = to; return nil }}
		for _, now = range []time.Time{issued, c.now} {
			if err := clock.Note(); err != nil {
				t.Fatal(err)
			}
		}
		if err := clock.Check(); (err != nil) != c.behind {
			t.Errorf("%s: the check says %v", name, err)
		}
		if moved, err := clock.Advance(); moved != c.behind || err != nil || c.behind && !now.Equal(issued) || !c.behind && !now.Equal(c.now) {
			t.Errorf("%s: advancing gives %s, %t, %v", name, now, moved, err)
		}
		now = c.now
		if _, err := clock.Forget(); err != nil || clock.Check() != nil {
			t.Errorf("%s: forgetting gives %v, and then %v", name, err, clock.Check())
		}
	}
}
