package fakebma

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/executord/executord/test/support/testkit"
)

// Channel is the control plane's end of one server's channel: an MCP client that makes one call at a time.
// Its receive buffer is small, so a test that stops calling Receive acts as a slow reader.
type Channel struct {
	// Skipped has the notifications and requests that WaitForResponse received before a response.
	Skipped []Message

	p         *ControlPlane
	transport transport
	messages  chan Message
	lastID    int
}

// Message is an MCP message. For a batch, only Text is set.
type Message struct {
	Text    string `json:"-"`
	JSONRPC string
	ID      json.RawMessage
	Method  string
	Result  json.RawMessage
	Error   *Error
}

func parseMessage(text []byte, limit int) (Message, error) {
	m := Message{Text: string(text)}
	switch {
	case len(text) > limit:
		return m, fmt.Errorf("the message has %d bytes, over the limit of %d", len(text), limit)
	case !json.Valid(text):
		return m, errors.New("not JSON")
	case strings.HasPrefix(m.Text, "["):
		return m, nil
	}
	if err := json.Unmarshal(text, &m); err != nil {
		return m, err
	}
	if m.JSONRPC != "2.0" || m.Method == "" && (m.ID == nil || (m.Result == nil) == (m.Error == nil)) {
		return m, errors.New("not JSON-RPC")
	}
	return m, nil
}

// Send writes message without validation.
func (c *Channel) Send(message string) {
	c.p.t.Helper()
	if err := c.transport.write([]byte(message)); err != nil {
		c.p.t.Fatalf("sending %.100s: %v", message, err)
	}
}

// Flood sends message repeatedly in the background, until the counter that it returns reaches limit.
func (c *Channel) Flood(message string, limit int64) *atomic.Int64 {
	sentCount, text := new(atomic.Int64), []byte(message)
	c.p.goroutines.Go(func() {
		for c.transport.write(text) == nil && sentCount.Add(1) < limit {
		}
	})
	return sentCount
}

// Receive returns the next message.
func (c *Channel) Receive() Message {
	c.p.t.Helper()
	m := testkit.Receive(c.p.t, c.messages)
	if m.Text == "" {
		c.p.t.Fatal("the channel was closed")
	}
	return m
}

// SendRequest sends a request and returns its id. Each channel numbers its requests from 1, as MCP clients do.
func (c *Channel) SendRequest(method string, params Object) string {
	c.p.t.Helper()
	c.lastID++
	c.Send(string(encodeJSON(Object{"jsonrpc": "2.0", "id": c.lastID, "method": method, "params": params})))
	return fmt.Sprint(c.lastID)
}

// WaitForResponse returns the next response, which must have the given id.
func (c *Channel) WaitForResponse(id string) Message {
	c.p.t.Helper()
	m := c.Receive()
	for ; m.Method != ""; m = c.Receive() {
		c.Skipped = append(c.Skipped, m)
	}
	if string(m.ID) != id {
		c.p.t.Fatalf("expected the response to %s, got %.500s", id, m.Text)
	}
	return m
}

// Initialize sends initialize and returns the response. Unless that is an error, it completes the handshake.
func (c *Channel) Initialize() Message {
	c.p.t.Helper()
	response := c.WaitForResponse(c.SendRequest("initialize", Object{
		"protocolVersion": "2025-06-18", "capabilities": Object{}, "clientInfo": Object{"name": "plane", "version": "1"},
	}))
	if response.Error == nil {
		c.Send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	}
	return response
}

// Connect waits for a server's next channel and performs the handshake, which must succeed.
func (p *ControlPlane) Connect(session, key string) *Channel {
	p.t.Helper()
	c := p.AcceptChannel(session, key)
	if response := c.Initialize(); response.Error != nil {
		p.t.Fatalf("initializing %s: %v", key, response.Error)
	}
	return c
}

// StartCall sends a tools/call request and returns its id.
func (c *Channel) StartCall(tool string, arguments Object) string {
	c.p.t.Helper()
	if arguments == nil {
		arguments = Object{}
	}
	return c.SendRequest("tools/call", Object{"name": tool, "arguments": arguments})
}

// Call makes a tool call that must succeed, and returns the text of its result.
func (c *Channel) Call(tool string, arguments Object) string {
	c.p.t.Helper()
	response := c.WaitForResponse(c.StartCall(tool, arguments))
	result := decodeJSON[struct {
		ToolResult
		IsError bool
	}](response.Result)
	if response.Error != nil || result.IsError {
		c.p.t.Fatalf("calling %s: %.1000s", tool, response.Text)
	}
	return result.Text()
}

// Close closes the channel from the control plane's side.
func (c *Channel) Close() {
	c.p.goroutines.Go(c.transport.close)
	c.WaitForClose()
}

// WaitForClose discards messages until the channel is closed.
func (c *Channel) WaitForClose() {
	c.p.t.Helper()
	for testkit.Receive(c.p.t, c.messages).Text != "" {
	}
}
