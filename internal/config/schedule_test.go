package config

import (
	"testing"
	"time"
)

func TestAWindowIsOpenForItsDuration(t *testing.T) {
	window := Window{Start: "CRON_TZ=UTC 0 23 * * *", Duration: Duration(2 * time.Hour)}
	for hour, want := range map[int]string{22: "23:00", 23: "00:00", 24: "00:00", 25: "23:00"} {
		// The zero time, of an open window, reads 00:00.
		if got := window.Opens(time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC)).UTC().Format("15:04"); got != want {
			t.Errorf("at %d: opens at %s, want %s", hour, got, want)
		}
	}
	if !(Window{}).Opens(time.Now()).IsZero() || !(Backup{Schedule: ScheduleOff}).Due(time.Now()).IsZero() {
		t.Error("something without a schedule has a time")
	}
}
