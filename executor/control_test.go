package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/rpc"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestRegisterSendsIdentityAndCapabilities(t *testing.T) {
	f := newFixture(t)
	f.identity.Labels = []string{"gpu", "eu-1", "gpu"}
	f.registration.HeartbeatInterval = 10
	conn := f.startExecutor().nextConn()
	r := conn.registerParams
	assert.Equal(f, r.Protocol, "bma.executor.v1.1")
	assert.Equal(f, r.EnvironmentID, "env_1")
	assert.Equal(f, r.Executor.Version, "0.0.0-dev")
	assert.Equal(f, r.Executor.Labels, []string{"eu-1", "gpu"})
	assert.Equal(f, r.Resume, nil)
	assert.Equal(f, *r.Capabilities.MCP, proto.MCPCapability{Stdio: true, SecretEnv: true, MaxServers: 64})
	heartbeat := testkit.Receive(f, f.getRequestQueue(proto.MethodHeartbeat))
	assert.Equal(f, string(heartbeat.Params), `{"connection_id":"c1","active_sessions":[]}`)
	status := f.executor.Status()
	assert.Equal(f, []any{status.Connected, status.ConnectionID, status.Connections}, []any{true, "c1", 1})
	testkit.WaitUntil(f, "Alive advances", func() bool { return f.executor.Status().Alive.After(status.Alive) })
}

func TestFallsBackToV1(t *testing.T) {
	f := newFixture(t)
	f.subprotocols = []string{proto.V1}
	conn := f.startExecutor().nextConn()
	assert.Equal(f, conn.registerParams.Protocol, proto.V1)
	conn.startSession("s1").getPID()
	assert.Equal(f, proto.ErrorCode(conn.Call(f.ctx, "process.list", nil, nil)), proto.CodeCapabilityUnavailable)
}

func TestMachineScopeHasNoMCPCapability(t *testing.T) {
	f := newFixture(t)
	f.identity.EnvironmentID, f.identity.MachineID, f.token.ChannelScope = "", "m/1", []string{"control"}
	f.httpHook = func(_ http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = r.URL.EscapedPath()
		return false
	}
	conn := f.startExecutor().nextConn()
	assert.Equal(f, conn.registerParams.EnvironmentID, "")
	assert.Equal(f, conn.registerParams.Capabilities.MCP, nil)
	conn.assignSession(newAssignParams("s1", f.newServerEntry("notes")))
	assert.Contains(f, f.nextStatus(), "mcp_unavailable: notes: ", "environment key")
}

func TestNewTokensRejectsInvalidIdentity(t *testing.T) {
	for expectedMessage, mutate := range map[string]func(*Identity){
		"loopback only": func(id *Identity) { id.BaseURL = "http://plane.test" },
		"no query":      func(id *Identity) { id.BaseURL = "https://plane.test/?a" },
		"either":        func(id *Identity) { id.MachineID = "m" },
		`"a B"`:         func(id *Identity) { id.Labels = []string{"a B"} },
		"line break":    func(id *Identity) { id.Credential = secrets.NewValue("a\nb") },
	} {
		id := Identity{BaseURL: "https://plane.test", EnvironmentID: "e", Credential: secrets.NewValue(testKey)}
		mutate(&id)
		_, err := NewTokens(id, nil)
		assert.ErrorContains(t, err, expectedMessage)
	}
}

func TestRunFailsWhenCredentialIsRejected(t *testing.T) {
	f := newFixture(t)
	f.identity.Credential = secrets.NewValue("a-wrong-key")
	err := f.startExecutor().waitForExit()
	assert.ErrorIs(t, err, ErrRefused)
	assert.NotContains(t, err.Error(), "a-wrong-key")
}

func TestRunFailsWhenUpgradeIsRejected(t *testing.T) {
	f := newFixture(t)
	f.token.WSURL += "/unknown"
	assert.ErrorIs(f, f.startExecutor().waitForExit(), ErrRefused)
}

func TestNonFatalErrorsAreRetried(t *testing.T) {
	f := newFixture(t)
	statuses := make(chan int, 8)
	f.httpHook = func(w http.ResponseWriter, _ *http.Request) bool {
		select {
		case status := <-statuses:
			w.WriteHeader(status)
			return true
		default:
			return false
		}
	}
	statuses <- http.StatusNotFound
	statuses <- http.StatusOK // the body has no token
	conn := f.startExecutor().nextConn()
	pid := conn.startSession("s1").getPID()
	statuses <- http.StatusUnauthorized // not fatal after a registration
	for i, code := range []websocket.StatusCode{1000, 1001, 1011, 4001, 4002, 4002, 4002, 4002, 4005} {
		conn.Close(f.ctx, code, "")
		previousID := fmt.Sprint("c", conn.number)
		conn = f.nextConn()
		expected := proto.Resume{ExecutorID: "exec_1", LastConnectionID: previousID, ActiveSessions: []string{"s1"}}
		assert.Equal(f, *conn.registerParams.Resume, expected)
		assert.Equal(f, f.exchangeCount.Load(), int32(i+2))
		conn.assignSession(newAssignParams("s1"))
	}
	assert.Equal(f, hasExited(pid), false)
}

func TestEvictionEndsRunAndStopsServers(t *testing.T) {
	for _, code := range []websocket.StatusCode{4003, 4004} {
		t.Run(fmt.Sprint(int(code)), func(t *testing.T) {
			f := newFixture(t)
			conn := f.startExecutor().nextConn()
			pid := conn.startSession("s1").getPID()
			conn.Close(f.ctx, code, "")
			err := f.waitForExit()
			assert.ErrorContains(f, err, fmt.Sprint(int(code)))
			assert.ErrorIs(f, err, ErrEvicted)
			assert.Equal(f, hasExited(pid), true)
		})
	}
}

func TestRegisterErrorCodeSelectsRetryOrEviction(t *testing.T) {
	f := newFixture(t)
	f.rpcHook = func(conn *serverConn, r *rpc.Request) bool {
		code := map[int]int{1: proto.CodeInternalError, 3: proto.CodeForbidden, 5: proto.CodeUnsupportedProtocol}[conn.number]
		if code != 0 {
			r.Reply(nil, proto.Errorf(code, "no"))
		}
		return code != 0
	}
	conn := f.startExecutor().nextConn()
	conn.assignSession(newAssignParams("s1"))
	conn.Close(f.ctx, 1001, "")
	conn = f.nextConn()
	assert.Equal(f, conn.number, 4)
	assert.Equal(f, conn.registerParams.Resume, nil)
	conn.Close(f.ctx, 1001, "")
	assert.ErrorIs(f, f.waitForExit(), ErrEvicted)
}

func TestMissingProcessCapabilityErrorNamesTheSetting(t *testing.T) {
	f := newFixture(t)
	f.settings.Builtins = []settings.Builtin{}
	f.rpcHook = func(_ *serverConn, r *rpc.Request) bool {
		r.Reply(nil, proto.NewCapabilityError("process"))
		return true
	}
	f.startExecutor()
	f.waitForLastError("add process to builtins")
}

func TestWireVersionOmitsPrereleaseAndBuildSuffix(t *testing.T) {
	for buildVersion, expected := range map[string]string{
		"": "0.0.0-dev", "0.0.0-dev": "0.0.0-dev", "nightly": "0.0.0-dev", "1.2": "0.0.0-dev", "1.20.3": "1.20.3", "v1.2.3-rc.1+abc": "1.2.3",
	} {
		if got := (Identity{Version: buildVersion}).executorInfo().Version; got != expected {
			t.Errorf("%q is sent as %q, expected %q", buildVersion, got, expected)
		}
	}
}

func TestExecutorCloseEndsTheRun(t *testing.T) {
	f := newFixture(t)
	conn := f.startExecutor().nextConn()
	pid := conn.startSession("s1").getPID()
	assert.NoError(f, conn.Notify(f.ctx, proto.MethodClose, proto.CloseParams{}))
	conn.Close(f.ctx, 1000, "")
	assert.NoError(f, f.waitForExit())
	assert.Equal(f, hasExited(pid), true)
	assert.Equal(f, f.dialCount.Load(), 1)
}

func TestCredentialsAreNotSentToRedirectsOrUnencryptedURLs(t *testing.T) {
	f := newFixture(t)
	redirectTarget := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer redirectTarget.Close()
	var requestCount atomic.Int32
	f.httpHook = func(w http.ResponseWriter, r *http.Request) bool {
		switch requestCount.Add(1) {
		case 1, 4: // a token exchange, then a WebSocket upgrade
			http.Redirect(w, r, redirectTarget.URL, http.StatusTemporaryRedirect)
		case 2:
			_ = json.NewEncoder(w).Encode(proto.TokenResponse{Token: "t", ExpiresIn: 300, WSURL: "ws://plane.test/channel"})
		default:
			return false
		}
		return true
	}
	tokens, err := NewTokens(f.identity, nil)
	assert.NoError(f, err)
	defer tokens.invalidate()
	for _, expectedMessage := range []string{"redirect", "loopback only"} {
		_, err = tokens.exchangeCredential(f.ctx, f.identity.Credential)
		assert.ErrorContains(f, err, expectedMessage)
	}
	f.startExecutor().nextConn()
	assert.Equal(f, requestCount.Load(), 6)
}

func TestLeaseExpiresWhileHeartbeatsGetRetryableErrors(t *testing.T) {
	f := newFixture(t)
	f.registration.HeartbeatInterval = 20
	var rejectHeartbeats, isTTLShortened atomic.Bool
	f.rpcHook = func(conn *serverConn, r *rpc.Request) bool {
		if conn.number > 1 || r.Method != proto.MethodHeartbeat || !rejectHeartbeats.Load() {
			return false
		}
		if isTTLShortened.CompareAndSwap(false, true) {
			r.Reply(proto.HeartbeatResult{LeaseTTL: 300}, nil)
		}
		r.Reply(nil, proto.NewBusyError("later"))
		return true
	}
	pid := f.startExecutor().nextConn().startSession("s1").getPID()
	rejectHeartbeats.Store(true)
	assert.Equal(f, f.nextConn().registerParams.Resume.ActiveSessions, []string{})
	testkit.WaitUntil(f, "the server stops", func() bool { return hasExited(pid) })
	assert.Equal(f, len(f.getRequestQueue(proto.MethodEnded)), 0)
}

func TestUnauthorizedIsRetriedWhenClockIsSkewed(t *testing.T) {
	f := newFixture(t)
	f.identity.Credential = secrets.NewValue("not-valid-yet")
	f.clockSkew.Store(int64(-24 * time.Hour))
	f.startExecutor()
	f.waitForLastError("clock looks wrong")
	assert.NoError(f, f.config.Tokens.SetCredential(secrets.NewValue(testKey)))
	f.nextConn()
}

func TestAShortSuspendRedialsAndKeepsSessions(t *testing.T) {
	forEachChannelMode(t, func(f *fixture) {
		pid := f.startExecutor().nextConn().startSession("s1").getPID()
		f.clockSkew.Store(int64(4 * time.Minute))
		assert.Equal(f, f.nextConn().registerParams.Resume.ActiveSessions, []string{"s1"})
		assert.Equal(f, f.nextChannel().initialize().getPID(), pid)
	})
}

func TestALongSuspendStopsSessionsAndKeepsWorkspaces(t *testing.T) {
	f := newFixture(t)
	c := f.startExecutor().nextConn().startSession("s1")
	c.sendRequest("1", "tools/call", `{"name":"append","arguments":{"path":"note","text":"still here"}}`)
	c.readMessage()
	pid := c.getPID()
	f.clockSkew.Store(int64(time.Hour))
	conn := f.nextConn()
	assert.Equal(f, conn.registerParams.Resume.ActiveSessions, []string{})
	c = conn.startSession("s1")
	c.sendRequest("1", "tools/call", `{"name":"read","arguments":{"path":"note"}}`)
	assert.Contains(f, c.readMessage(), "still here")
	assert.Equal(f, hasExited(pid), true)
}

func TestTokenIsCachedUntilWallClockRefreshTime(t *testing.T) {
	f := newFixture(t)
	tokens, err := NewTokens(f.identity, nil)
	assert.NoError(f, err)
	defer tokens.invalidate()
	for i, skew := range []time.Duration{0, 211 * time.Second} {
		tokens.clock = func() time.Time { return time.Now().Add(skew) }
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				if token, err := tokens.Get(f.ctx); err != nil || token.Value.Reveal() != fmt.Sprint("token-", i+1) {
					t.Errorf("got %s, %v", token.Value.Reveal(), err)
				}
			})
		}
		wg.Wait()
	}
}

func TestKeepalivesBypassStalledRequestsWithinInflightLimit(t *testing.T) {
	f := newFixture(t)
	f.registration.HeartbeatInterval, f.token.ExpiresIn, f.registration.Limits.MaxInflightRequests = 20, 1, 6
	f.rpcHook = func(_ *serverConn, r *rpc.Request) bool { return r.Method == proto.MethodReady }
	conn := f.startExecutor().nextConn()
	for i := range 10 {
		conn.assignSession(newAssignParams(fmt.Sprint("s", i)))
	}
	for len(receiveParams[proto.HeartbeatParams](f, proto.MethodHeartbeat).ActiveSessions) < 10 {
	}
	first := receiveParams[proto.TokenRefreshParams](f, proto.MethodTokenRefresh)
	second := receiveParams[proto.TokenRefreshParams](f, proto.MethodTokenRefresh)
	assert.Equal(f, first.Token != second.Token, true)
	assert.Equal(f, len(f.getRequestQueue(proto.MethodReady)), 3)
	assert.Equal(f, f.dialCount.Load(), 1)
}

func TestConnectionSurvivesInvalidFramesAndRejectsUnsupportedMethods(t *testing.T) {
	f := newFixture(t)
	conn := f.startExecutor().nextConn()
	for _, frame := range []string{"{", strings.Repeat(" ", 5<<20)} {
		assert.NoError(f, conn.socket.Write(f.ctx, websocket.MessageText, []byte(frame)))
	}
	assert.Equal(f, proto.ErrorCode(conn.Call(f.ctx, "file.read", nil, nil)), proto.CodeMethodNotFound)
	assert.Equal(f, proto.ErrorCode(conn.Call(f.ctx, proto.MethodStop, []int{1}, nil)), proto.CodeInvalidParams)
	capabilityByMethod := map[string]string{"turn.start": "agent", "skill.install": "skills.install", "terminal.open": "terminal.enabled"}
	for method, capability := range capabilityByMethod {
		rpcErr, _ := errors.AsType[*proto.Error](conn.Call(f.ctx, method, nil, nil))
		assert.Equal(f, []any{rpcErr.Code, rpcErr.Data.Capability}, []any{proto.CodeCapabilityUnavailable, capability})
	}
}

func TestReloadUpdatesCapabilities(t *testing.T) {
	f := newFixture(t)
	f.startExecutor().nextConn().assignSession(newAssignParams("s1"))
	newSettings := *f.settings
	newSettings.Limits.ServersPerSession = 3
	assert.NoError(f, f.executor.Reload(&newSettings))
	update := receiveParams[proto.CapabilitiesUpdateParams](f, proto.MethodCapabilitiesUpdate)
	assert.Equal(f, update.Capabilities.MCP.MaxServers, 3)
}
