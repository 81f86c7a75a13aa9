// Package channel carries MCP messages: over a WebSocket per server, over streams that share one
// WebSocket, over a server's stdio, or in memory. All four are a Conn.
//
// Batching uses no timer. Write buffers a message, and a relay loop flushes only before its source blocks:
//
//	for {
//		msg, err := from.Read(func() { to.Flush() })
//		...
//		to.Write(msg)
//	}
package channel

import (
	"fmt"

	"github.com/executord/executord/proto/envelope"
)

// Conn is an ordered, two-way stream of JSON-RPC messages.
type Conn interface {
	// Read returns the next message, which is valid until the next Read. Before it blocks for
	// input it calls idle, if that is not nil. Only one goroutine may read. After a
	// *TooLargeError the Conn is still usable; any other error is permanent.
	Read(idle func()) ([]byte, error)
	// Write sends msg, which must be JSON, no later than the next Flush. It does not retain msg,
	// blocks while the peer is not reading, and may be called concurrently.
	Write(msg []byte) error
	// Flush sends the buffered messages.
	Flush() error
	// Close unblocks Read and Write. It may be called more than once.
	Close() error
}

// Send writes one message and flushes it.
func Send(c Conn, msg []byte) error {
	if err := c.Write(msg); err != nil {
		return err
	}
	return c.Flush()
}

// TooLargeError reports a message that exceeded Limit and was discarded.
type TooLargeError struct {
	Limit, Size int
	// Outline is the message with its payloads emptied, or nil if it was not JSON-RPC.
	Outline []byte
	// ID and Method are raw members of Outline, so that the affected request can be failed.
	ID, Method []byte
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("a message of %d bytes is over the limit of %d bytes (max_mcp_frame_bytes)", e.Size, e.Limit)
}

func (o *outliner) newTooLargeError(limit int) *TooLargeError {
	err := &TooLargeError{Limit: limit, Size: o.size}
	if m, scanErr := envelope.Scan(o.output); scanErr == nil {
		err.Outline, err.ID, err.Method = o.output, m.ID, m.Method
	}
	return err
}
