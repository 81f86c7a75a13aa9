//go:build !linux

package mcpbridge

import "os"

// Only Linux can resize a pipe or query its buffered byte count from the write end.

func resizePipe(*os.File, int) {}

func countUnreadBytes(*os.File) int { return 0 }
