package executor

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// The requests arrive after a suspend, and before the next deadline check. Their sockets may close at any
// time, so the test checks their side effects and not their responses.
func TestRequestsAfterLeaseExpiryHaveNoEffect(t *testing.T) {
	forEachChannelMode(t, func(f *fixture) {
		conn := f.startExecutor().nextConn()
		mcpChannel := conn.startSession("s1")
		pid, directory := mcpChannel.getPID(), f.TempDir()
		f.clockSkew.Store(int64(time.Hour))

		params := `{"name":"append","arguments":{"path":"` + directory + `/mcp","text":"x"}}`
		if channel.Send(mcpChannel, envelope.Request([]byte("1"), "tools/call", []byte(params))) == nil {
			_, _ = mcpChannel.Read(nil)
		}
		start := `{"session_id":"s1","process_id":"p","argv":["touch","` + directory + `/process"],"wait_ms":5000}`
		if conn.Call(f.ctx, proto.MethodProcessStart, json.RawMessage(start), nil) == nil {
			f.Error("process.start succeeded")
		}

		assert.Equal(f, f.nextConn().registerParams.Resume.ActiveSessions, []string{})
		testkit.WaitUntil(f, "the server stops", func() bool { return hasExited(pid) })
		for _, name := range []string{"mcp", "process"} {
			if _, err := os.Stat(filepath.Join(directory, name)); !errors.Is(err, fs.ErrNotExist) {
				f.Errorf("the %s request created its file: %v", name, err)
			}
		}
	})
}

func TestTerminalRejectsInputFromExpiredLease(t *testing.T) {
	f := newFixture(t)
	f.identity.EnvironmentID, f.identity.MachineID = "", "m1"
	sockets := make(chan *websocket.Conn, 1)
	f.httpHook = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/terminal" {
			sockets <- assert.Must(websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{proto.TerminalSubprotocol}}))
		}
		return r.URL.Path == "/terminal"
	}
	attach := func(conn *serverConn) *websocket.Conn {
		terminalHost := proto.TerminalHost{URL: "ws" + strings.TrimPrefix(f.server.URL, "http") + "/terminal", Ticket: "ticket"}
		params := proto.TerminalAttachParams{TerminalID: "t", Epoch: 1, CanWrite: true, Host: terminalHost}
		assert.NoError(f, conn.Call(f.ctx, proto.MethodTerminalAttach, params, nil))
		socket := testkit.Receive(f, sockets)
		f.Cleanup(func() { _ = socket.CloseNow() })
		assert.NoError(f, wsjson.Read(f.ctx, socket, &proto.TerminalFrame{}))
		return socket
	}
	sendInput := func(socket *websocket.Conn, input string) (reply proto.TerminalFrame) {
		assert.NoError(f, wsjson.Write(f.ctx, socket, proto.TerminalFrame{Type: proto.FrameInput, Data: []byte(input)}))
		assert.NoError(f, wsjson.Read(f.ctx, socket, &reply))
		return reply
	}
	conn := f.startExecutor().nextConn()
	openParams := proto.TerminalOpenParams{TerminalID: "t", Kind: proto.TerminalHuman, Argv: []string{"cat"}}
	assert.NoError(f, conn.Call(f.ctx, proto.MethodTerminalOpen, openParams, nil))
	socket := attach(conn)

	f.clockSkew.Store(int64(time.Hour))
	conn = f.nextConn()
	assert.Equal(f, sendInput(socket, "a").Code, proto.TerminalStaleWriter)
	_, _, err := socket.Read(f.ctx)
	assert.Equal(f, websocket.CloseStatus(err), websocket.StatusPolicyViolation)
	assert.Equal(f, string(sendInput(attach(conn), "b").Data), "b")
}
