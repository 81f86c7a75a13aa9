// Package scripted is an in-memory MCP server for which a test sets the exact bytes of each response.
package scripted

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
)

// MaxMessageBytes is the size limit of a message in either direction.
const MaxMessageBytes = 4 << 20

// Request is a message from the client.
type Request struct {
	envelope.Message
	Conn channel.Conn
}

// Send writes a raw message to the client. It does nothing if the connection is closed.
func (r Request) Send(msg string) { _ = channel.Send(r.Conn, []byte(msg)) }

// Reply responds with a raw result.
func (r Request) Reply(result string) { r.Send(string(envelope.Result(r.ID, []byte(result)))) }

// ReplyError responds with a JSON-RPC error.
func (r Request) ReplyError(code int, message string) {
	r.Send(string(envelope.Error(r.ID, code, message)))
}

// Param returns a raw member of the params.
func (r Request) Param(path ...string) string { return string(envelope.Get(r.Params, path...)) }

// Server defaults to a stateful server with no tools. The zero value is ready to use.
type Server struct {
	mu        sync.Mutex
	handlers  map[string]func(Request)
	messages  []Request
	dialCount int
}

// Handle sets the handler of method; the method "" matches the client's responses. Handlers
// run on the connection's read goroutine.
func (s *Server) Handle(method string, handler func(Request)) *Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handlers == nil {
		s.handlers = map[string]func(Request){}
	}
	s.handlers[method] = handler
	return s
}

// SetResult makes the server respond to method with a fixed raw result.
func (s *Server) SetResult(method, result string) *Server {
	return s.Handle(method, func(r Request) { r.Reply(result) })
}

// Messages returns the messages received so far with method.
func (s *Server) Messages(method string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.messages), func(r Request) bool { return envelope.Text(r.Method) != method })
}

// DialCount returns the number of Dial calls.
func (s *Server) DialCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dialCount
}

// Dial returns a new connection, which is served until it is closed.
func (s *Server) Dial(context.Context) (channel.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialCount++
	clientConn, serverConn := channel.Pipe(MaxMessageBytes)
	go s.serveConn(serverConn)
	return clientConn, nil
}

func (s *Server) serveConn(conn channel.Conn) {
	defer conn.Close()
	for {
		raw, err := conn.Read(nil)
		if err != nil {
			return
		}
		m, err := envelope.Scan(bytes.Clone(raw))
		if err != nil {
			panic("the client sent " + string(raw))
		}
		r := Request{Message: m, Conn: conn}
		s.mu.Lock()
		s.messages = append(s.messages, r)
		handler := s.handlers[envelope.Text(m.Method)]
		s.mu.Unlock()
		switch {
		case handler != nil:
			handler(r)
		case m.Is("initialize"):
			r.Reply(`{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},"instructions":"be kind"}`)
		case m.IsRequest():
			r.ReplyError(-32601, "method not found")
		}
	}
}
