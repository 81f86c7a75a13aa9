package harness_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func runWithAndWithoutMux(t *testing.T, test func(t *testing.T, f *fixture, mux bool)) {
	for _, mux := range []bool{true, false} {
		t.Run(fmt.Sprintf("mux=%v", mux), func(t *testing.T) {
			test(t, newFixture(t, harness.Options{SocketPerServer: !mux}), mux)
		})
	}
}

func expectDelivery(t *testing.T, from, to channel.Conn, msg []byte) {
	t.Helper()
	assert.NoError(t, channel.Send(from, msg))
	if got, err := to.Read(nil); string(got) != string(msg) {
		t.Fatalf("read %s, %v; expected %s", got, err, msg)
	}
}

func expectChannelClosed(t *testing.T, conn channel.Conn) error {
	t.Helper()
	err := testkit.Receive(t, runAsync(func() error { _, err := conn.Read(nil); return err }))
	if err == nil {
		t.Fatal("the channel is open")
	}
	return err
}

func TestDialWaitsForTheNextChannel(t *testing.T) {
	runWithAndWithoutMux(t, func(t *testing.T, f *fixture, mux bool) {
		fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
		if fake.registerResult.MCPMux != mux {
			t.Fatalf("mcp_mux is %v", fake.registerResult.MCPMux)
		}
		fake.assignSession(s, newStdioServer("notes"))
		dialer, dial := fake.newDialer(mux), s.Dial("notes")
		first := fake.openChannel(dialer, "s", "notes")
		expectDelivery(t, assert.Must(dial(f.ctx)), first, []byte(`{"jsonrpc":"2.0", "id":9007199254740993,"method":"ping"}`))

		conns := make(chan channel.Conn)
		go func() { conns <- assert.Must(dial(f.ctx)) }()
		second := fake.openChannel(dialer, "s", "notes")
		expectDelivery(t, second, testkit.Receive(t, conns), envelope.Request(nil, "notifications/message", nil))
		if err := expectChannelClosed(t, first); !mux && websocket.CloseStatus(err) != 1001 {
			t.Errorf("the older socket ended with %v", err)
		}

		dialErr := runAsync(func() error { _, err := dial(f.ctx); return err })
		fake.assignSession(s)
		assert.ErrorIs(t, testkit.Receive(t, dialErr), harness.ErrNoServer)
		_ = expectChannelClosed(t, second)
	})
}

func TestChannelIsRejectedUnlessAssignedToExecutor(t *testing.T) {
	runWithAndWithoutMux(t, func(t *testing.T, f *fixture, mux bool) {
		one, two, s := f.connectExecutor(keyOne), f.connectExecutor(keyTwo), assert.Must(f.executorOne.NewSession("s", nil))
		one.assignSession(s, newStdioServer("notes"))
		ownerDialer := one.newDialer(mux)
		executorConn := one.openChannel(ownerDialer, "s", "notes")
		planeConn := assert.Must(s.Dial("notes")(f.ctx))
		for dialer, key := range map[*channel.Dialer]string{new(two.newDialer(mux)): "notes", &ownerDialer: "unassigned"} {
			if conn, err := (*dialer).Open(f.ctx, channel.Target{SessionID: "s", ServerKey: key}); err == nil {
				_ = expectChannelClosed(t, conn)
				_ = conn.Close()
			}
		}
		expectDelivery(t, planeConn, executorConn, envelope.Request([]byte("1"), "ping", nil))
	})
}

func TestSocketPerServerRejectsMux(t *testing.T) {
	fake := newFixture(t, harness.Options{SocketPerServer: true}).connectExecutor(keyOne)
	if _, sendStatus := fake.dialWebSocket(fake.token.WSURL+"?channel=mcp", fake.token.Token, channel.MuxSubprotocol); sendStatus != 400 {
		t.Errorf("got %d", sendStatus)
	}
}

func TestOneEventPerOutage(t *testing.T) {
	const unavailablePrefix, availablePrefix = "session.mcp_server_unavailable ", "session.mcp_server_available "
	for _, c := range []struct{ steps, expected []string }{
		{[]string{"status", "unavailable", "status"}, []string{unavailablePrefix + "by status"}},
		{[]string{"unavailable", "status", "unavailable"}, []string{unavailablePrefix + "by channel"}},
		{[]string{"status", "reconnect", "status", "assign", "status"}, []string{unavailablePrefix + "by status"}},
		{[]string{"status", "recovered", "started", "status"},
			[]string{unavailablePrefix + "by status", availablePrefix, unavailablePrefix + "by status"}},
		{[]string{"unavailable", "started", "recovered"}, []string{unavailablePrefix + "by channel", availablePrefix}},
		{[]string{"status", "change", "unavailable", "status"}, []string{unavailablePrefix + "by status", unavailablePrefix + "by status"}},
		{[]string{"refused", "status"}, []string{unavailablePrefix + "the server refused initialize: locked"}},
		{[]string{"bare status"}, []string{unavailablePrefix + "the executor gave no reason"}},
		{[]string{"legacy probe", "started", "crash", "recovered", "other status"}, nil},
	} {
		t.Run(fmt.Sprint(c.steps), func(t *testing.T) {
			var mu sync.Mutex
			var got []string
			f := newFixture(t, harness.Options{})
			fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", func(e harness.Event) {
				mu.Lock()
				defer mu.Unlock()
				got = append(got, e.Type+" "+e.Reason)
			}))
			fake.assignSession(s, newStdioServer("notes"))
			executorConn := fake.openChannel(fake.newDialer(true), "s", "notes")
			planeConn, id := assert.Must(s.Dial("notes")(f.ctx)), []byte("7")
			sendStatus := func(params proto.StatusParams) {
				assert.NoError(t, fake.peer.Notify(f.ctx, proto.MethodStatus, params))
				fake.sendHeartbeat("s")
			}
			exchangeMessages := func(method string, response []byte) {
				expectDelivery(t, planeConn, executorConn, envelope.Request(id, method, nil))
				expectDelivery(t, executorConn, planeConn, response)
			}
			steps := map[string]func(){
				"status": func() { sendStatus(proto.NewUnavailableStatus("s", "notes", "by status")) },
				"bare status": func() {
					sendStatus(proto.StatusParams{SessionID: "s", Status: "error", Detail: "mcp_unavailable: notes"})
				},
				"other status": func() { sendStatus(proto.NewUnavailableStatus("s", "unassigned", "no matter")) },
				"recovered":    func() { sendStatus(proto.NewAvailableStatus("s", "notes")) },
				"unavailable":  func() { exchangeMessages("initialize", envelope.Error(id, -32008, "by channel")) },
				"refused":      func() { exchangeMessages("initialize", envelope.Error(id, -32603, "locked")) },
				"legacy probe": func() { exchangeMessages("server/discover", envelope.Error(id, -32601, "what?")) },
				"started":      func() { exchangeMessages("initialize", envelope.Result(id, []byte("{}"))) },
				"crash":        func() { exchangeMessages("tools/call", envelope.Error(id, -32008, "exited")) },
				"reconnect":    func() { fake = f.connectExecutor(keyOne, withResume("s")) },
				"assign":       func() { fake.assignSession(s, newStdioServer("notes")) },
				"change":       func() { fake.assignSession(s, newStdioServer("notes", "--fixed")) },
			}
			for _, step := range c.steps {
				steps[step]()
			}
			mu.Lock()
			defer mu.Unlock()
			if !slices.Equal(got, c.expected) || s.Err() != nil {
				t.Errorf("got %q, expected %q; the session's end: %v", got, c.expected, s.Err())
			}
		})
	}
}
