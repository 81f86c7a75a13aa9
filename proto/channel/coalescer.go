package channel

import (
	"context"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// coalescer is the byte stream under yamux. yamux writes each header and each body separately;
// the coalescer merges the writes that occur while the previous frame is being sent.
type coalescer struct {
	socket *socket
	frame  io.Reader // the binary frame being read

	mu         sync.Mutex
	pending    []byte
	expectBody bool // the last write was a data frame's header

	sendMu     sync.Mutex // keeps frames in order; guards sendBuffer
	sendBuffer []byte

	wake    chan struct{}
	stop    chan struct{}
	stopped chan struct{}
}

func newCoalescer(s *socket) *coalescer {
	c := &coalescer{socket: s, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	go c.sendLoop()
	return c
}

func (c *coalescer) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if c.frame == nil {
			_, c.frame, err = c.socket.ws.Reader(context.Background())
			if err != nil {
				return 0, err
			}
		}
		if n, err = c.frame.Read(p); err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
			c.frame, err = nil, nil
		}
	}
	return n, err
}

// Write is called only by yamux's send loop.
func (c *coalescer) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.expectBody = !c.expectBody && isDataHeader(p)
	direct := len(c.pending)+len(p) > batchSize
	if !direct {
		c.pending = append(c.pending, p...)
	}
	complete := !c.expectBody
	c.mu.Unlock()

	if direct {
		return len(p), c.send(p)
	}
	if complete {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return len(p), nil
}

// isDataHeader reports whether header precedes a body. A yamux header is version, type (0 is data), flags, stream id, length.
func isDataHeader(header []byte) bool {
	return len(header) == 12 && header[1] == 0 && binary.BigEndian.Uint32(header[8:]) > 0
}

func (c *coalescer) sendLoop() {
	defer close(c.stopped)
	for {
		select {
		case <-c.wake:
			if c.send(nil) != nil {
				_ = c.socket.transport.Close() // yamux's next read returns the error
				return
			}
		case <-c.stop:
			_ = c.send(nil) // best effort: the final frames of closed streams
			return
		}
	}
}

// send writes the pending bytes and then tail.
func (c *coalescer) send(tail []byte) error {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	c.mu.Lock()
	c.pending, c.sendBuffer = c.sendBuffer[:0], c.pending
	c.mu.Unlock()

	for _, frame := range [][]byte{c.sendBuffer, tail} {
		if len(frame) == 0 {
			continue
		}
		if err := c.socket.writeFrame(websocket.MessageBinary, frame); err != nil {
			return err
		}
	}
	return c.socket.Flush()
}

// Close is called once, by yamux.
func (c *coalescer) Close() error {
	close(c.stop)
	select {
	case <-c.stopped:
	case <-time.After(closeGrace):
	}
	err := c.socket.Close()
	<-c.stopped
	return err
}
