package tools

import (
	"bytes"
	"strconv"
	"sync"
)

// exitCodeShellExited is the exit code recorded for a command whose shell exited before the command finished.
const exitCodeShellExited = -1

// shellCommand is a command sent to the shell. It is not modified after done is closed.
type shellCommand struct {
	capture  *outputCapture
	exitCode int
	done     chan struct{}
}

// shellOutput splits the shell's output at the marker that ends each command. Output of background jobs
// between two commands is attributed to the second.
type shellOutput struct {
	// marker is followed by a three-digit exit code and 0x1e. No secret starts with that byte, so masking buffers none of it.
	marker []byte
	call   Call

	mu      sync.Mutex
	buffer  []byte // may be the start of a marker
	capture *outputCapture
	pending *shellCommand
}

func (o *shellOutput) beginCommand() *shellCommand {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pending = &shellCommand{capture: o.capture, done: make(chan struct{})}
	return o.pending
}

func (o *shellOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.buffer = append(o.buffer, p...)
	trailerSize := len(o.marker) + len("000\x1e")
	if markerIndex := bytes.Index(o.buffer, o.marker); markerIndex >= 0 && markerIndex+trailerSize <= len(o.buffer) {
		exitCode, _ := strconv.Atoi(string(o.buffer[markerIndex+len(o.marker) : markerIndex+trailerSize-1]))
		rest := o.buffer[markerIndex+trailerSize:]
		o.buffer = o.buffer[:markerIndex]
		o.finishCommandLocked(exitCode)
		o.buffer = append(o.buffer, rest...)
	}
	o.flushLocked(max(0, len(o.buffer)-trailerSize))
	return len(p), nil
}

func (o *shellOutput) flushLocked(n int) {
	_, _ = o.capture.Write(o.buffer[:n])
	o.buffer = append(o.buffer[:0], o.buffer[n:]...)
}

func (o *shellOutput) finishCommand(exitCode int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.finishCommandLocked(exitCode)
}

func (o *shellOutput) finishCommandLocked(exitCode int) {
	o.flushLocked(len(o.buffer))
	if o.pending != nil {
		o.pending.exitCode = exitCode
		close(o.pending.done)
		o.pending, o.capture = nil, newOutputCapture("output", o.call)
	}
}
