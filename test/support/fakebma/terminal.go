package fakebma

import (
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/executord/executord/test/support/testkit"
)

const terminalPath = "/terminal-host"

// Terminal is the control plane's end of a terminal's stream.
type Terminal struct {
	p      *ControlPlane
	socket *websocket.Conn
	frames chan Frame
}

// NewTerminalHost returns the host member of a terminal.attach, with a new ticket.
func (p *ControlPlane) NewTerminalHost() Object {
	ticket := rand.Text()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tickets[ticket] = true
	return Object{"url": "ws" + strings.TrimPrefix(p.URL, "http") + terminalPath, "ticket": ticket}
}

// AcceptTerminal waits for the next terminal stream that the executor dials.
func (p *ControlPlane) AcceptTerminal() *Terminal {
	p.t.Helper()
	return dequeue[*Terminal](p, "terminal stream")
}

// Send writes a frame.
func (s *Terminal) Send(frame Object) {
	s.p.t.Helper()
	if err := s.socket.Write(s.p.ctx, websocket.MessageText, encodeJSON(frame)); err != nil {
		s.p.t.Fatal(err)
	}
}

// ReceiveUntil receives frames until one has frameType, and returns it with the preceding output.
func (s *Terminal) ReceiveUntil(frameType string) (Frame, string) {
	s.p.t.Helper()
	var output []byte
	for {
		frame := testkit.Receive(s.p.t, s.frames)
		switch frame.Type {
		case frameType:
			return frame, string(output)
		case "":
			s.p.t.Fatalf("the stream ended without %s, after %q", frameType, output)
		}
		output = append(output, frame.Data...)
	}
}

func (p *ControlPlane) serveTerminal(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	valid := p.tickets[getBearerToken(r)]
	delete(p.tickets, getBearerToken(r))
	p.mu.Unlock()
	if !valid {
		p.reportViolation("ticket %q is unknown or already used", getBearerToken(r))
	}
	socket := p.acceptSocket(w, r, "bma.terminal.v1")
	if socket == nil {
		return
	}
	defer socket.CloseNow() //nolint:errcheck // it may be closed already
	s := &Terminal{p, socket, make(chan Frame, 1024)}
	defer close(s.frames)
	p.enqueue("terminal stream", s)
	for first, end := true, -1; ; first = false {
		text, err := p.readText(socket)
		if err != nil {
			return
		}
		p.appendTranscript(text)
		p.checkSchema("terminal frame", text)
		frame := decodeJSON[Frame](text)
		if first != (frame.Type == "attached") {
			p.reportViolation("the first frame, and no other, must have the type attached: %s", text)
		}
		switch frame.Type {
		case "gap":
			end = -1
		case "output":
			if frame.EndSeq-frame.FromSeq != len(frame.Data) || end >= 0 && frame.FromSeq != end {
				p.reportViolation("output after %d is not contiguous: %s", end, text)
			}
			end = frame.EndSeq
		}
		select {
		case s.frames <- frame:
		case <-p.ctx.Done():
			return
		}
	}
}
