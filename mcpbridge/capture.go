package mcpbridge

import (
	"bytes"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/executord/executord/secrets"
)

const (
	historySize = 32 << 10
	tailSize    = 8 << 10
	maxLogLine  = 2 << 10
	// At most logBurst lines are logged per server in each logWindow.
	logBurst  = 200
	logWindow = 10 * time.Second
)

// outputCapture receives a process's unstructured output. It masks secrets before any truncation or buffering.
type outputCapture struct {
	maskingWriter io.WriteCloser
	tail          *tailBuffer
	lines         *lineWriter
}

func newOutputCapture(redactor *secrets.Redactor, history io.Writer, onLine func(string)) *outputCapture {
	c := &outputCapture{tail: &tailBuffer{limit: tailSize}, lines: &lineWriter{emit: onLine}}
	c.maskingWriter = redactor.Writer(io.MultiWriter(c.tail, history, c.lines))
	return c
}

func (c *outputCapture) Write(p []byte) (int, error) { return c.maskingWriter.Write(p) }

// Close flushes the buffered output. Call it after the last Write.
func (c *outputCapture) Close() {
	_ = c.maskingWriter.Close() // its writers never fail
	c.lines.flush()
}

// tailBuffer retains the last limit bytes written to it.
type tailBuffer struct {
	limit int
	mu    sync.Mutex
	data  []byte
}

func (t *tailBuffer) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p[max(0, len(p)-t.limit):]...)
	if len(t.data) > 2*t.limit {
		t.data = t.data[:copy(t.data, t.data[len(t.data)-t.limit:])]
	}
	return len(p), nil
}

func (t *tailBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data[max(0, len(t.data)-t.limit):])
}

// lineWriter emits each non-blank line, truncated to maxLogLine bytes.
type lineWriter struct {
	emit        func(string)
	partialLine []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for chunk := range bytes.Lines(p) {
		w.partialLine = append(w.partialLine, chunk[:min(len(chunk), maxLogLine-len(w.partialLine))]...)
		if chunk[len(chunk)-1] == '\n' {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if line := bytes.TrimSpace(w.partialLine); len(line) > 0 {
		w.emit(string(line))
	}
	w.partialLine = w.partialLine[:0]
}

// throttledLog rate-limits one server's entries in the daemon's log.
type throttledLog struct {
	log         *zap.Logger
	mu          sync.Mutex
	windowStart time.Time
	lineCount   int
}

func (l *throttledLog) info(message string, field zap.Field) {
	if l.allow() {
		l.log.Info(message, field)
	}
}

func (l *throttledLog) warn(message string, field zap.Field) {
	if l.allow() {
		l.log.Warn(message, field)
	}
}

func (l *throttledLog) allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.windowStart) > logWindow {
		l.windowStart, l.lineCount = time.Now(), 0
	}
	l.lineCount++
	if l.lineCount == logBurst+1 {
		l.log.Warn("server is flooding the log; dropping its lines", zap.Duration("for", logWindow-time.Since(l.windowStart)))
	}
	return l.lineCount <= logBurst
}
