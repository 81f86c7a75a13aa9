package harness_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/rpc"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a control plane with two keys of one environment and a machine token.
type fixture struct {
	*harness.Harness
	t                        *testing.T
	ctx                      context.Context
	server                   *httptest.Server
	executorOne, executorTwo *harness.Executor
}

const (
	environmentPath = "/v1/environments/env_1/token"
	machinePath     = "/v1/machines/m1/token"
	keyOne          = harnesskit.Credential
	keyTwo          = "key-two"
)

func newFixture(t *testing.T, options harness.Options) *fixture {
	controlPlane := harnesskit.Start(t, harnesskit.Options{Options: options})
	f := &fixture{
		Harness: controlPlane.Harness(), t: t, ctx: testkit.Context(t), server: controlPlane.Server, executorOne: controlPlane.Executor(),
	}
	f.executorTwo = assert.Must(f.AddEnvironmentKey("env_1", "two", secrets.NewValue(keyTwo)))
	assert.Must(f.AddMachine("m1", secrets.NewValue("machine-token")))
	return f
}

func expectCode(t *testing.T, err error, code int) {
	t.Helper()
	if proto.ErrorCode(err) != code || (code == 0 && err != nil) {
		t.Fatalf("got %v, expected code %d", err, code)
	}
}

func (f *fixture) exchangeToken(path, credential, body string) (token proto.TokenResponse, status int) {
	request := assert.Must(http.NewRequestWithContext(f.ctx, http.MethodPost, f.server.URL+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+credential)
	response, err := f.server.Client().Do(request)
	if err != nil {
		f.t.Fatal(err)
	}
	defer response.Body.Close()
	_ = json.NewDecoder(response.Body).Decode(&token) // an error response has no token
	return token, response.StatusCode
}

func (f *fixture) fetchToken(credential string) proto.TokenResponse {
	path := environmentPath
	if credential == "machine-token" {
		path = machinePath
	}
	token, status := f.exchangeToken(path, credential, "{}")
	if status != http.StatusOK {
		f.t.Fatalf("the token exchange gave %d", status)
	}
	return token
}

func (f *fixture) dialWebSocket(url, token string, subprotocols ...string) (*websocket.Conn, int) {
	socket, response, err := websocket.Dial(f.ctx, url, &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		HTTPClient: f.server.Client(), Subprotocols: subprotocols, HTTPHeader: http.Header{"Authorization": {"Bearer " + token}},
	})
	if response == nil {
		f.t.Fatal(err)
	}
	return socket, response.StatusCode
}

// fakeExecutor is the executor's end of one control connection, scripted by the test.
type fakeExecutor struct {
	*fixture
	peer           *rpc.Peer
	disconnect     context.CancelFunc
	token          proto.TokenResponse
	registerResult proto.RegisterResult
	requests       chan *rpc.Request
	runErr         chan error
}

func (f *fixture) dialControl(credential string, subprotocols ...string) *fakeExecutor {
	fake := &fakeExecutor{fixture: f, token: f.fetchToken(credential), requests: make(chan *rpc.Request, 64), runErr: make(chan error, 1)}
	socket, _ := f.dialWebSocket(fake.token.WSURL, fake.token.Token, subprotocols...)
	fake.peer = rpc.NewPeer(socket, rpc.Options{Handle: func(r *rpc.Request) { fake.requests <- r }})
	ctx, cancel := context.WithCancel(f.ctx)
	fake.disconnect = cancel
	go func() { fake.runErr <- fake.peer.Run(ctx) }()
	return fake
}

func newRegisterParams() proto.RegisterParams {
	return proto.RegisterParams{
		Protocol:      proto.V11,
		EnvironmentID: "env_1",
		Executor:      proto.ExecutorInfo{Name: "test", OS: "linux", Arch: "amd64", Version: "1.0.0"},
		Capabilities:  proto.Capabilities{MCP: &proto.MCPCapability{Stdio: true, SecretEnv: true}},
	}
}

func (f *fixture) connectExecutor(credential string, modifiers ...func(*proto.RegisterParams)) *fakeExecutor {
	f.t.Helper()
	fake, params := f.dialControl(credential, proto.Subprotocols()...), newRegisterParams()
	for _, modify := range modifiers {
		modify(&params)
	}
	expectCode(f.t, fake.peer.Call(f.ctx, proto.MethodRegister, params, &fake.registerResult), 0)
	fake.sendHeartbeat() // after its response, the harness has finished processing the registration
	return fake
}

func withResume(sessions ...string) func(*proto.RegisterParams) {
	return func(params *proto.RegisterParams) {
		params.Resume = &proto.Resume{ExecutorID: "exec_one", ActiveSessions: sessions}
	}
}

func (fake *fakeExecutor) call(method string, params any) error {
	return fake.peer.Call(fake.ctx, method, params, nil)
}

// sendHeartbeat is also a barrier: its response shows that every earlier message has been handled.
func (fake *fakeExecutor) sendHeartbeat(active ...string) (result proto.HeartbeatResult) {
	fake.t.Helper()
	params := proto.HeartbeatParams{ConnectionID: fake.registerResult.ConnectionID, ActiveSessions: active}
	expectCode(fake.t, fake.peer.Call(fake.ctx, proto.MethodHeartbeat, params, &result), 0)
	return result
}

func (fake *fakeExecutor) expectRequest(method string, params any) *rpc.Request {
	fake.t.Helper()
	r := testkit.Receive(fake.t, fake.requests)
	if r.Method != method || r.Decode(params) != nil {
		fake.t.Fatalf("got %s %s, expected %s", r.Method, r.Params, method)
	}
	return r
}

func (fake *fakeExecutor) expectClose(code websocket.StatusCode) {
	fake.t.Helper()
	if err := testkit.Receive(fake.t, fake.runErr); websocket.CloseStatus(err) != code {
		fake.t.Fatalf("the connection ended with %v, expected %d", err, code)
	}
}

func runAsync(operation func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- operation() }()
	return done
}

// acceptAssign handles one assign as an executor would, and sends session.ready before the response.
func (fake *fakeExecutor) acceptAssign() (params proto.AssignParams, raw string) {
	fake.t.Helper()
	r := fake.expectRequest(proto.MethodAssign, &params)
	ready := proto.ReadyParams{SessionID: params.SessionID, WorkID: params.WorkID, LeaseToken: params.Lease.Token}
	expectCode(fake.t, fake.call(proto.MethodReady, ready), 0)
	r.Reply(proto.AssignResult{Accepted: true, SessionID: params.SessionID}, nil)
	return params, string(r.Params)
}

func (fake *fakeExecutor) assignSession(s *harness.Session, servers ...proto.MCPServer) (proto.AssignParams, string) {
	fake.t.Helper()
	done := runAsync(func() error { return s.Assign(fake.ctx, servers) })
	params, raw := fake.acceptAssign()
	assert.NoError(fake.t, testkit.Receive(fake.t, done))
	return params, raw
}

func (fake *fakeExecutor) newDialer(mux bool) channel.Dialer {
	config := channel.DialConfig{Client: fake.server.Client(), Limit: 1 << 20, Endpoint: func(context.Context) (string, string, error) {
		return fake.token.WSURL, fake.token.Token, nil
	}}
	dialer := channel.NewSocketDialer(config)
	if mux {
		dialer = channel.NewMuxDialer(config)
	}
	fake.t.Cleanup(func() { _ = dialer.Close() })
	return dialer
}

func (fake *fakeExecutor) openChannel(dialer channel.Dialer, session, key string) channel.Conn {
	conn := assert.Must(dialer.Open(fake.ctx, channel.Target{SessionID: session, ServerKey: key}))
	fake.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func newStdioServer(key string, args ...string) proto.MCPServer {
	return proto.MCPServer{ServerKey: key, ConnectionOrigin: proto.OriginEnvironment,
		Transport: proto.MCPTransport{Type: proto.TransportStdio, Command: "/bin/server", Args: args}}
}

func expectSessionEnd(t *testing.T, s *harness.Session, cause error) {
	t.Helper()
	testkit.Receive(t, s.Done())
	assert.ErrorIs(t, s.Err(), cause)
}
