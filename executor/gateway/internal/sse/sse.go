// Package sse writes server-sent events whose data is JSON.
package sse

import (
	"bytes"
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	// pingInterval keeps an idle stream within the idle timeouts of clients and proxies.
	pingInterval = 15 * time.Second
	// writeTimeout is how long a write may block before the client is disconnected.
	writeTimeout = time.Minute
)

// Event is one message of a stream. ID and Type are optional, and must not contain a line break.
type Event struct {
	ID, Type string
	Data     []byte // valid JSON
}

// Stream is an open response. It is safe for concurrent use until its handler returns.
type Stream struct {
	mu         sync.Mutex
	writer     http.ResponseWriter
	controller *http.ResponseController
}

// Start sends the response's header.
func Start(w http.ResponseWriter) *Stream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // disables response buffering in nginx
	s := &Stream{writer: w, controller: http.NewResponseController(w)}
	_ = s.write(nil) // the next write reports a failure too
	return s
}

// Send writes events, and flushes once.
func (s *Stream) Send(events ...Event) error {
	var text []byte
	for _, e := range events {
		if e.ID != "" {
			text = append(text, "id: "+e.ID+"\n"...)
		}
		if e.Type != "" {
			text = append(text, "event: "+e.Type+"\n"...)
		}
		text = append(appendOneLine(append(text, "data: "...), e.Data), "\n\n"...)
	}
	return s.write(text)
}

// appendOneLine appends data to text with each line break, which in valid JSON is whitespace, replaced by a space.
func appendOneLine(text, data []byte) []byte {
	text = append(text, data...)
	for _, lineBreak := range []byte("\r\n") {
		for remaining := text[len(text)-len(data):]; ; {
			index := bytes.IndexByte(remaining, lineBreak)
			if index < 0 {
				break
			}
			remaining[index], remaining = ' ', remaining[index:]
		}
	}
	return text
}

// KeepAlive sends a comment every pingInterval, until stop is called.
func (s *Stream) KeepAlive() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var pingTask sync.WaitGroup
	pingTask.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pingInterval):
				_ = s.write([]byte(": ping\n\n")) // a disconnect cancels the request's context
			}
		}
	})
	return func() {
		cancel()
		pingTask.Wait()
	}
}

func (s *Stream) write(text []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer s.controller.SetWriteDeadline(time.Time{}) //nolint:errcheck // it fails only on a closed connection
	if _, err := s.writer.Write(text); err != nil {
		return err
	}
	return s.controller.Flush()
}
