//go:build !linux

package codehistory

import "time"

// takeTimestamp returns the current time on the clock of file timestamps.
func takeTimestamp() int64 { return time.Now().UnixNano() }
