package codehistory

import (
	"time"

	"golang.org/x/sys/unix"
)

// takeTimestamp returns a time that is not before the ctime of any earlier change, and is before that of any later
// one. File timestamps use the kernel's coarse clock, so it waits for that clock's next tick.
func takeTimestamp() int64 {
	const maxTickDuration = 50 * time.Millisecond
	now := time.Now()
	var coarse unix.Timespec
	for unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) == nil && coarse.Nano() <= now.UnixNano() && time.Since(now) < maxTickDuration {
		time.Sleep(250 * time.Microsecond)
	}
	return now.UnixNano()
}
