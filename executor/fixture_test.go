package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"
	"go.uber.org/zap/zaptest"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/executor/internal/controlconn"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/proto/rpc"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testKey = "key-0123456789"

// fixture is a fake control plane and an Executor that dials it. Set its fields before startExecutor.
type fixture struct {
	*testing.T
	ctx          context.Context
	server       *httptest.Server
	identity     Identity
	config       Config
	settings     *settings.Settings
	registration proto.RegisterResult
	token        proto.TokenResponse
	subprotocols []string
	// httpHook and rpcHook run before the default handlers, and return true if they handled the request.
	httpHook func(http.ResponseWriter, *http.Request) bool
	rpcHook  func(*serverConn, *rpc.Request) bool

	executor         *Executor
	cancelRun        context.CancelFunc
	runErr           chan error
	clockSkew        atomic.Int64
	exchangeCount    atomic.Int32
	dialCount        atomic.Int32
	conns            chan *serverConn
	channels         chan serverChannel
	mu               sync.Mutex
	requestsByMethod map[string]chan *rpc.Request
}

type serverConn struct {
	*rpc.Peer
	f              *fixture
	socket         *websocket.Conn
	number         int
	registerParams proto.RegisterParams
	runErr         chan error
}

type serverChannel struct {
	channel.Conn
	channel.Target
	f *fixture
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, ctx: testkit.Context(t), subprotocols: proto.Subprotocols(), settings: settings.Default(),
		runErr: make(chan error, 1), conns: make(chan *serverConn, 1024), channels: make(chan serverChannel, 1024),
		requestsByMethod: map[string]chan *rpc.Request{}}
	f.settings.Sandbox.Mode = settings.SandboxOff
	f.server = httptest.NewServer(f)
	t.Cleanup(f.server.Close)
	f.identity = Identity{BaseURL: f.server.URL + "/api/v1/", EnvironmentID: "env_1", Credential: secrets.NewValue(testKey)}
	f.registration = proto.RegisterResult{ExecutorID: "exec_1", LeaseTTL: 600_000}
	f.token = proto.TokenResponse{ExecutorID: "exec_1", ExpiresIn: 300, ChannelScope: []string{"control", "mcp"},
		WSURL: strings.Replace(f.server.URL, "http", "ws", 1) + "/channel"}
	return f
}

func (f *fixture) startExecutor() *fixture {
	f.Helper()
	var err error
	f.config.Tokens, err = NewTokens(f.identity, nil)
	assert.NoError(f, err)
	f.config.Tokens.clock = func() time.Time { return time.Now().Add(time.Duration(f.clockSkew.Load())) }
	f.config.Log = zaptest.NewLogger(f.T)
	f.config.Machine, err = host.New(f.ctx, host.Options{Home: f.TempDir(), Settings: f.settings, Log: f.config.Log})
	assert.NoError(f, err)
	f.executor = newExecutor(f.config, controlconn.RetryPolicy{MinDelay: 10 * time.Millisecond, MaxDelay: 100 * time.Millisecond})
	var ctx context.Context
	ctx, f.cancelRun = context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { f.runErr <- f.executor.Run(ctx) })
	f.Cleanup(func() {
		f.cancelRun()
		wg.Wait()
		f.config.Machine.Close()
	})
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const maxFrameBytes = 1 << 20
	query := r.URL.Query()
	switch {
	case f.httpHook != nil && f.httpHook(w, r):
	case r.URL.Path == f.identity.tokenPath() && r.Header.Get("Authorization") == "Bearer "+testKey:
		token := f.token
		token.Token = fmt.Sprint("token-", f.exchangeCount.Add(1))
		_ = json.NewEncoder(w).Encode(token)
	case r.URL.Path != "/channel" || !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer token-"):
		http.Error(w, "refused "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	case channel.IsMuxRequest(r):
		_ = channel.ServeMux(f.ctx, w, r, maxFrameBytes, func(target channel.Target, conn channel.Conn) error {
			f.acceptChannel(conn, target)
			return nil
		})
	case query.Get("channel") == "mcp":
		if conn, err := channel.AcceptSocket(w, r, maxFrameBytes); err == nil {
			f.acceptChannel(conn, channel.Target{SessionID: query.Get("session_id"), ServerKey: query.Get("server_key")})
		}
	default:
		f.serveControl(w, r)
	}
}

func (f *fixture) acceptChannel(conn channel.Conn, target channel.Target) {
	context.AfterFunc(f.ctx, func() { _ = conn.Close() })
	f.channels <- serverChannel{conn, target, f}
}

func (f *fixture) serveControl(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: f.subprotocols})
	if err != nil {
		return
	}
	conn := &serverConn{f: f, socket: socket, number: int(f.dialCount.Add(1)), runErr: make(chan error, 1)}
	conn.Peer = rpc.NewPeer(socket, rpc.Options{Handle: conn.handleRequest})
	conn.runErr <- conn.Run(f.ctx)
}

func (conn *serverConn) handleRequest(r *rpc.Request) {
	f := conn.f
	switch {
	case f.rpcHook != nil && f.rpcHook(conn, r):
	case r.Method == proto.MethodRegister:
		registration := f.registration
		registration.ConnectionID = fmt.Sprint("c", conn.number)
		r.Reply(registration, r.Decode(&conn.registerParams))
		f.conns <- conn
	case r.Method == proto.MethodHeartbeat:
		r.Reply(proto.HeartbeatResult{LeaseTTL: f.registration.LeaseTTL}, nil)
	default:
		r.Reply(proto.AcceptedResult{Accepted: true}, nil)
	}
	select {
	case f.getRequestQueue(r.Method) <- r:
	default:
	}
}

func (f *fixture) getRequestQueue(method string) chan *rpc.Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.requestsByMethod[method] == nil {
		f.requestsByMethod[method] = make(chan *rpc.Request, 4096)
	}
	return f.requestsByMethod[method]
}

// receiveParams returns the params of the executor's next message with this method.
func receiveParams[P any](f *fixture, method string) (params P) {
	f.Helper()
	assert.NoError(f, testkit.Receive(f, f.getRequestQueue(method)).Decode(&params))
	return params
}

func (f *fixture) nextConn() *serverConn      { return testkit.Receive(f, f.conns) }
func (f *fixture) nextChannel() serverChannel { return testkit.Receive(f, f.channels) }
func (f *fixture) waitForExit() error         { return testkit.Receive(f, f.runErr) }

func (f *fixture) nextStatus() string {
	return receiveParams[proto.StatusParams](f, proto.MethodStatus).Detail
}

func (f *fixture) nextReady() proto.ReadyParams {
	return receiveParams[proto.ReadyParams](f, proto.MethodReady)
}

func (f *fixture) nextEnded() proto.EndedParams {
	return receiveParams[proto.EndedParams](f, proto.MethodEnded)
}

func (f *fixture) waitForLastError(substring string) {
	f.Helper()
	testkit.WaitUntil(f, "LastError contains "+substring, func() bool { return strings.Contains(f.executor.Status().LastError, substring) })
}

func hasExited(pid int) bool { return syscall.Kill(pid, 0) != nil }

func (f *fixture) newServerEntry(key string, args ...string) proto.MCPServer {
	return proto.MCPServer{ServerKey: key, ConnectionOrigin: proto.OriginEnvironment,
		Transport: proto.MCPTransport{Type: proto.TransportStdio, Command: testkit.Binary(f, "./test/support/fakeserver"), Args: args}}
}

func newAssignParams(id string, servers ...proto.MCPServer) proto.AssignParams {
	return proto.AssignParams{SessionID: id, WorkID: "w1", Lease: proto.Lease{Token: "l1", FencingToken: 1}, MCPServers: servers}
}

// tryAssign sends session.assign, and returns whether it was accepted and its error code, or 0.
func (conn *serverConn) tryAssign(params any) (bool, int) {
	conn.f.Helper()
	var result proto.AssignResult
	err := conn.Call(conn.f.ctx, proto.MethodAssign, params, &result)
	if err != nil && proto.ErrorCode(err) == 0 {
		conn.f.Fatal(err)
	}
	return result.Accepted, proto.ErrorCode(err)
}

func (conn *serverConn) assignSession(params any) {
	conn.f.Helper()
	if accepted, code := conn.tryAssign(params); !accepted {
		conn.f.Fatalf("the assign was refused with code %d", code)
	}
}

func (conn *serverConn) stopSession(id string) {
	conn.f.Helper()
	var result proto.StopResult
	if err := conn.Call(conn.f.ctx, proto.MethodStop, proto.StopParams{SessionID: id}, &result); err != nil || !result.Stopped {
		conn.f.Fatalf("stop: %+v, %v", result, err)
	}
}

// startSession assigns a session with one working server, and returns its channel after the handshake.
func (conn *serverConn) startSession(id string) serverChannel {
	conn.assignSession(newAssignParams(id, conn.f.newServerEntry("notes")))
	return conn.f.nextChannel().initialize()
}

func (c serverChannel) sendRequest(id, method, params string) {
	c.f.Helper()
	var rawID []byte
	if id != "" {
		rawID = envelope.Quote(id)
	}
	assert.NoError(c.f, channel.Send(c, envelope.Request(rawID, method, []byte(params))))
}

func (c serverChannel) readMessage() string {
	c.f.Helper()
	msg, err := c.Read(nil)
	assert.NoError(c.f, err)
	return string(msg)
}

func (c serverChannel) initialize() serverChannel {
	c.f.Helper()
	c.sendRequest("init", "initialize", `{}`)
	assert.Contains(c.f, c.readMessage(), "fakeserver")
	c.sendRequest("", "notifications/initialized", `{}`)
	return c
}

func (c serverChannel) getPID() int {
	c.f.Helper()
	c.sendRequest("pid", "tools/call", `{"name":"pid"}`)
	var response struct {
		Result struct {
			Content []struct {
				Text int `json:",string"`
			}
		}
	}
	text := c.readMessage()
	if err := json.Unmarshal([]byte(text), &response); err != nil || len(response.Result.Content) != 1 {
		c.f.Fatalf("pid: %s (%v)", text, err)
	}
	return response.Result.Content[0].Text
}

func forEachChannelMode(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for name, multiplexed := range map[string]bool{"sockets": false, "multiplexed": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.registration.MCPMux = multiplexed
			test(f)
		})
	}
}
