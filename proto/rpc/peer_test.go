package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a Peer whose remote socket the test controls.
type fixture struct {
	*testing.T
	ctx    context.Context
	peer   *Peer
	remote *websocket.Conn
	runErr chan error
}

func newFixture(t *testing.T, options Options) fixture {
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := websocket.Accept(w, r, nil)
		accepted <- conn
	}))
	t.Cleanup(server.Close)
	ctx := testkit.Context(t)
	conn, _, err := websocket.Dial(ctx, server.URL, nil) //nolint:bodyclose // Dial closes it
	if err != nil {
		t.Fatal(err)
	}
	if options.Handle == nil {
		options.Handle = func(r *Request) { r.Reply(r.Params, nil) }
	}
	f := fixture{t, ctx, NewPeer(conn, options), <-accepted, make(chan error, 1)}
	go func() { f.runErr <- f.peer.Run(ctx) }()
	t.Cleanup(func() { _ = f.remote.CloseNow() })
	return f
}

func (f fixture) sendFrame(frame string) {
	f.Helper()
	if err := f.remote.Write(f.ctx, websocket.MessageText, []byte(frame)); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) readMessage() message {
	f.Helper()
	_, frame, err := f.remote.Read(f.ctx)
	m := parseFrame(frame)
	if err != nil || m.frameErr != nil {
		f.Fatalf("read %q: %v, %v", frame, err, m.frameErr)
	}
	return m
}

func (f fixture) startCall(call func(context.Context, string, any, any) error, method string) <-chan error {
	callErr := make(chan error, 1)
	go func() { callErr <- call(f.ctx, method, nil, nil) }()
	return callErr
}

func TestInvalidFrameDoesNotCloseConnection(t *testing.T) {
	f := newFixture(t, Options{ReadLimit: 1000})
	filler := strings.Repeat("x", 100_000)
	for _, c := range []struct {
		frame, id string
		code      int
	}{
		{`{"jsonrpc":`, `""`, proto.CodeParseError},
		{``, `""`, proto.CodeParseError},
		{`[{"jsonrpc":"2.0","id":"a","method":"m"}]`, `""`, proto.CodeInvalidRequest},
		{`{"jsonrpc":"1.0","id":"a","method":"m"}`, `"a"`, proto.CodeInvalidRequest},
		{`{"jsonrpc":"2.0","id":"b","method":7}`, `"b"`, proto.CodeInvalidRequest},
		{`{"jsonrpc":"2.0","id":"c"}`, `"c"`, proto.CodeInvalidRequest},
		{`{"jsonrpc":"2.0","id":"d","method":"m","params":{"x":"` + filler + `"}}`, `"d"`, proto.CodePayloadTooLarge},
		{filler, `""`, proto.CodePayloadTooLarge},
	} {
		f.sendFrame(c.frame)
		if m := f.readMessage(); string(m.ID) != c.id || proto.ErrorCode(m.decodeResponse(nil)) != c.code {
			t.Errorf("%.60s: got id %s and %s", c.frame, m.ID, m.Error)
		}
	}
	// Neither response gets a reply; otherwise two peers could exchange errors indefinitely.
	f.sendFrame(`{"jsonrpc":"2.0","id":"","error":{"code":-32700,"message":"m"}}`)
	f.sendFrame(`{"id":"stray","result":{}}`)
	f.sendFrame(`{"jsonrpc":"2.0","id":"ok","method":"m","params":{"a":"<b>"}}`)
	if m := f.readMessage(); string(m.ID) != `"ok"` || string(m.Result) != `{"a":"<b>"}` {
		t.Errorf("got id %s and %s", m.ID, m.Result)
	}
}

func TestCallDecodesResultsAndErrors(t *testing.T) {
	f := newFixture(t, Options{ReadLimit: 1000})
	for response, isExpected := range map[string]func(error) bool{
		`"result":{},"error":null`:                              func(err error) bool { return err == nil },
		`"error":{"code":-32003,"message":"m","data":"a text"}`: func(err error) bool { return proto.ErrorCode(err) == proto.CodeLeaseExpired },
		`"result":"` + strings.Repeat("x", 2000) + `"`:          func(err error) bool { return err != nil && proto.ErrorCode(err) == 0 },
	} {
		callErr := f.startCall(f.peer.Call, "m")
		request := f.readMessage()
		if request.ID[0] != '"' || string(request.Params) != "{}" {
			t.Errorf("id %s and params %s are not a string and an object", request.ID, request.Params)
		}
		f.sendFrame(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, request.ID, response))
		if err := testkit.Receive(t, callErr); !isExpected(err) {
			t.Errorf("%.60s returned %v", response, err)
		}
	}
}

func TestUrgentCallBypassesMaxCalls(t *testing.T) {
	f := newFixture(t, Options{})
	f.peer.SetMaxCalls(1)
	f.startCall(f.peer.Call, "first")
	first := f.readMessage()
	f.startCall(f.peer.Call, "second")
	f.startCall(f.peer.CallUrgent, "urgent")
	if m := f.readMessage(); m.Method != "urgent" {
		t.Fatalf("%s was sent over the limit", m.Method)
	}
	f.sendFrame(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{}}`, first.ID))
	if m := f.readMessage(); m.Method != "second" {
		t.Fatalf("got %s", m.Method)
	}
}

func TestRequestsOverMaxInboundGetBusyError(t *testing.T) {
	pendingRequests := make(chan *Request, 2)
	f := newFixture(t, Options{MaxInbound: 1, Handle: func(r *Request) { pendingRequests <- r }})
	f.sendFrame(`{"jsonrpc":"2.0","id":"1","method":"m"}`)
	f.sendFrame(`{"jsonrpc":"2.0","id":"2","method":"m"}`)
	if m := f.readMessage(); string(m.ID) != `"2"` || proto.ErrorCode(m.decodeResponse(nil)) != proto.CodeExecutorBusy {
		t.Fatalf("got id %s and %s", m.ID, m.Error)
	}
	testkit.Receive(t, pendingRequests).Go(func(context.Context) (any, error) { return nil, errors.New("broken") })
	if m := f.readMessage(); proto.ErrorCode(m.decodeResponse(nil)) != proto.CodeInternalError {
		t.Fatalf("got %s", m.Error)
	}
	f.sendFrame(`{"jsonrpc":"2.0","id":"3","method":"m"}`)
	if r := testkit.Receive(t, pendingRequests); string(r.ID) != `"3"` {
		t.Fatalf("got id %s", r.ID)
	}
}

func TestRemoteCloseFailsCallsAndReturnsCloseCode(t *testing.T) {
	f := newFixture(t, Options{})
	callErr := f.startCall(f.peer.Call, "m")
	f.readMessage()
	_ = f.remote.Close(proto.CloseSuperseded, "")
	if err := testkit.Receive(t, callErr); !errors.Is(err, ErrClosed) {
		t.Errorf("the call returned %v", err)
	}
	if err := testkit.Receive(t, f.runErr); websocket.CloseStatus(err) != proto.CloseSuperseded {
		t.Errorf("Run returned %v", err)
	}
}

func TestCloseFlushesQueue(t *testing.T) {
	f := newFixture(t, Options{})
	if err := f.peer.Notify(f.ctx, "bye", nil); err != nil {
		t.Fatal(err)
	}
	go f.peer.Close(f.ctx, websocket.StatusGoingAway, "")
	if m := f.readMessage(); m.Method != "bye" || m.ID != nil {
		t.Errorf("got %+v", m)
	}
	if _, _, err := f.remote.Read(f.ctx); websocket.CloseStatus(err) != websocket.StatusGoingAway {
		t.Errorf("closed with %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":"1","method":"m","params":{}}`))
	f.Add([]byte(`{"id":{"a":[1]},"error":`))
	f.Fuzz(func(t *testing.T, frame []byte) {
		parsed := parseFrame(frame)
		if parsed.frameErr == nil && !json.Valid(frame) {
			t.Error("took a frame that is not JSON")
		}
		for _, id := range []json.RawMessage{parsed.ID, parsePrefix(frame).ID} {
			if id != nil && !json.Valid(id) {
				t.Errorf("the id %q could not be sent back", id)
			}
		}
	})
}
