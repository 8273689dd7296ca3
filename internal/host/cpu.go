package host

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime is what this process has used.
func CPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Linux always has this clock.
	return time.Duration(used.Nano())
}
