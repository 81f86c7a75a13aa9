package fakebma

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"
)

// transport is one MCP channel: a WebSocket, or a stream of the multiplexed socket.
type transport struct {
	read  func() ([]byte, error)
	write func([]byte) error
	close func()
}

// AcceptChannel waits for the executor to open the next channel for the server key of session.
func (p *ControlPlane) AcceptChannel(session, key string) *Channel {
	p.t.Helper()
	return dequeue[*Channel](p, "channel for "+session+"/"+key)
}

// DropMux closes the multiplexed socket without a close frame, which ends every stream on it.
func (p *ControlPlane) DropMux() {
	p.t.Helper()
	_ = dequeue[*websocket.Conn](p, "multiplexed socket").CloseNow()
}

func (p *ControlPlane) serveSocket(w http.ResponseWriter, r *http.Request) {
	socket := p.acceptSocket(w, r, p.listSubprotocols()...)
	if socket == nil {
		return
	}
	defer socket.CloseNow() //nolint:errcheck // it may be closed already
	p.serveChannel(r.URL.Query().Get("session_id"), r.URL.Query().Get("server_key"), transport{
		read:  func() ([]byte, error) { return p.readText(socket) },
		write: func(message []byte) error { return socket.Write(p.ctx, websocket.MessageText, message) },
		close: func() { _ = socket.Close(websocket.StatusGoingAway, "superseded") },
	})
}

func (p *ControlPlane) serveMux(w http.ResponseWriter, r *http.Request) {
	socket := p.acceptSocket(w, r, "executord.mux.v1")
	if socket == nil {
		return
	}
	config := yamux.DefaultConfig()
	config.MaxStreamWindowSize, config.LogOutput = 1<<20, io.Discard
	session, err := yamux.Server(websocket.NetConn(p.ctx, socket, websocket.MessageBinary), config)
	if err != nil {
		panic(err)
	}
	defer session.Close()
	p.enqueue("multiplexed socket", socket)
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		p.goroutines.Go(func() { p.serveStream(stream) })
	}
}

func (p *ControlPlane) serveStream(stream *yamux.Stream) {
	defer stream.Close()
	lines := bufio.NewReader(stream)
	header, err := lines.ReadBytes('\n')
	if err != nil || !p.checkSchema("stream header", header) {
		return
	}
	names := decodeJSON[map[string]string](header)
	p.serveChannel(names["session_id"], names["server_key"], transport{
		read: func() ([]byte, error) {
			line, err := lines.ReadBytes('\n')
			return bytes.TrimSuffix(line, []byte("\n")), err
		},
		write: func(message []byte) error {
			_, err := stream.Write(slices.Concat(message, []byte("\n")))
			return err
		},
		close: func() { _ = stream.Close() },
	})
}

func (p *ControlPlane) serveChannel(session, key string, w transport) {
	if !p.isAssigned(session) || key == "" || len(key) > 128 {
		p.reportViolation("a channel for session %q and server %q", session, key)
	}
	name, c := session+"/"+key, &Channel{p: p, transport: w, messages: make(chan Message, 16)}
	defer close(c.messages)
	p.mu.Lock()
	previous := p.channels[name]
	p.channels[name] = c
	p.mu.Unlock()
	if previous != nil {
		p.goroutines.Go(previous.transport.close)
	}
	p.enqueue("channel for "+name, c)
	for {
		text, err := w.read()
		if err != nil {
			return
		}
		p.appendTranscript(text)
		message, err := parseMessage(text, p.options.MaxMCPFrame)
		if err != nil {
			p.reportViolation("on the channel for %s: %v: %.300q", name, err, text)
		}
		select {
		case c.messages <- message:
		case <-p.ctx.Done():
			return
		}
	}
}
