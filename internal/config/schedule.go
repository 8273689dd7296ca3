package config

import (
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// ScheduleOff is the value that turns a schedule off.
const ScheduleOff = "off"

func parseSchedule(text string) (cron.Schedule, error) {
	// The parser panics on a time zone with no fields after it.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return nil, errors.New("it has no fields")
	}
	schedule, err := cron.ParseStandard(text)
	if err == nil && schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("there is no such date")
	}
	return schedule, err
}

// nextTime returns the zero time for a schedule that is off or absent.
func nextTime(schedule string, after time.Time) time.Time {
	parsed, err := parseSchedule(schedule)
	if err != nil {
		return time.Time{}
	}
	return parsed.Next(after.Local())
}

// Due returns when the backup after one made at last is due, or the zero time.
func (b Backup) Due(last time.Time) time.Time { return nextTime(b.Schedule, last) }

// Opens returns when the window next opens, or the zero time if it is open.
func (w Window) Opens(now time.Time) time.Time {
	if start := nextTime(w.Start, now.Add(-time.Duration(w.Duration))); start.After(now) {
		return start
	}
	return time.Time{}
}
