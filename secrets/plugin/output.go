package plugin

import (
	"bytes"
	"cmp"
	"strings"
	"sync"

	"go.uber.org/zap"
)

const maxLineBytes = 4096

// outputLogger logs a plugin's output line by line, and records the line
// that best explains a crash.
type outputLogger struct {
	log *zap.Logger

	mu                  sync.Mutex
	line                []byte // the incomplete last line, truncated to maxLineBytes
	lastLine, panicLine string
}

func (o *outputLogger) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for chunk := range bytes.Lines(p) {
		o.line = append(o.line, chunk[:min(len(chunk), maxLineBytes-len(o.line))]...)
		if chunk[len(chunk)-1] == '\n' {
			o.flushLineLocked()
		}
	}
	return len(p), nil
}

func (o *outputLogger) flushLineLocked() {
	line := string(bytes.TrimSpace(o.line))
	o.line = o.line[:0]
	if line == "" {
		return
	}
	o.log.Info("secret plugin output", zap.String("line", line))
	o.lastLine = line
	if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
		o.panicLine = line
	}
}

// summarizeOutput returns a Go panic's message if there was one, and otherwise the last line.
func (o *outputLogger) summarizeOutput() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushLineLocked()
	return cmp.Or(o.panicLine, o.lastLine)
}
