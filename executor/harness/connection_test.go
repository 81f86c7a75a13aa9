package harness_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestTokenExchange(t *testing.T) {
	f := newFixture(t, harness.Options{})
	token := f.fetchToken(keyOne)
	expectedURL := "ws" + strings.TrimPrefix(f.server.URL, "http") + "/v1/environments/env_1/channel"
	if token.ExecutorID != "exec_one" || token.ExpiresIn != 300 || token.WSURL != expectedURL ||
		!slices.Equal(token.ChannelScope, []string{"control", "mcp"}) {
		t.Errorf("an environment's token: %+v", token)
	}
	if token := f.fetchToken("machine-token"); token.ExecutorID != "exec_m1" || !slices.Equal(token.ChannelScope, []string{"control"}) {
		t.Errorf("a machine's token: %+v", token)
	}
	proxied := newFixture(t, harness.Options{BaseURL: "https://plane.example/"})
	if got := proxied.fetchToken(keyOne).WSURL; got != "wss://plane.example/v1/environments/env_1/channel" {
		t.Errorf("behind a proxy ws_url is %s", got)
	}
	for _, c := range []struct {
		name, path, credential, body string
		expected                     int
	}{
		{"no credential", environmentPath, "", "{}", 401},
		{"an unknown key", environmentPath, "key-three", "{}", 401},
		{"a token as a key", environmentPath, token.Token, "{}", 401},
		{"a machine token for an environment", environmentPath, "machine-token", "{}", 401},
		{"a key for a machine", machinePath, keyOne, "{}", 401},
		{"another environment's path", "/v1/environments/env_2/token", keyOne, "{}", 404},
		{"another environment in the body", environmentPath, keyOne, `{"environment_id":"env_2"}`, 404},
		{"no JSON", environmentPath, keyOne, "{", 400},
		{"a huge body", environmentPath, keyOne, `{"x":"` + strings.Repeat("x", 20<<10) + `"}`, 400},
	} {
		if _, got := f.exchangeToken(c.path, c.credential, c.body); got != c.expected {
			t.Errorf("%s: got %d, expected %d", c.name, got, c.expected)
		}
	}
}

func TestInvalidCredentialsAreRejected(t *testing.T) {
	f := newFixture(t, harness.Options{})
	for _, c := range [][3]string{
		{"env_1", "new", ""}, {"env_1", "one", "new"}, {"env_1", "new", keyOne}, {"env/1", "new", "new"}, {"env_1", "", "new"},
	} {
		if _, err := f.AddEnvironmentKey(c[0], c[1], secrets.NewValue(c[2])); err == nil {
			t.Errorf("%q was added", c)
		}
	}
}

func TestInvalidUpgradesAreRejected(t *testing.T) {
	f := newFixture(t, harness.Options{})
	token, machine := f.fetchToken(keyOne), f.fetchToken("machine-token")
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token.Token, claims); err != nil {
		t.Fatal(err)
	}
	unsigned := assert.Must(jwt.NewWithClaims(jwt.SigningMethodNone, claims).SignedString(jwt.UnsafeAllowNoneSignatureType))
	wrongSignature := assert.Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte("another key")))
	for _, c := range []struct {
		name, url, token, subprotocol string
		expected                      int
	}{
		{"the key itself", token.WSURL, keyOne, proto.V11, 401},
		{"an unsigned token", token.WSURL, unsigned, proto.V11, 401},
		{"another signature", token.WSURL, wrongSignature, proto.V11, 401},
		{"another scope's path", machine.WSURL, token.Token, proto.V11, 404},
		{"an unknown subprotocol", token.WSURL, token.Token, "bma.executor.v2", 400},
		{"an unknown channel", token.WSURL + "?channel=video", token.Token, proto.V11, 400},
		{"mcp in machine scope", machine.WSURL + "?channel=mcp&session_id=s&server_key=k", machine.Token, proto.V11, 403},
		{"mcp with no key", token.WSURL + "?channel=mcp&session_id=s", token.Token, proto.V11, 400},
		{"mcp for no session", token.WSURL + "?channel=mcp&session_id=s&server_key=k", token.Token, proto.V11, 403},
		{"mux before register", token.WSURL + "?channel=mcp", token.Token, "executord.mux.v1", 403},
	} {
		if _, got := f.dialWebSocket(c.url, c.token, c.subprotocol); got != c.expected {
			t.Errorf("%s: got %d, expected %d", c.name, got, c.expected)
		}
	}
}

func TestRejectedRegistrationDoesNotEvictConnection(t *testing.T) {
	f := newFixture(t, harness.Options{})
	registeredExecutor := f.connectExecutor(keyOne)
	for name, c := range map[string]struct {
		credential string
		modify     func(*proto.RegisterParams)
		code       int
		close      websocket.StatusCode
	}{
		"protocol":    {keyOne, func(r *proto.RegisterParams) { r.Protocol = proto.V1 }, -32010, 4003},
		"environment": {keyOne, func(r *proto.RegisterParams) { r.EnvironmentID = "env_2" }, -32002, 1008},
		"version":     {keyOne, func(r *proto.RegisterParams) { r.Executor.Version = "" }, -32602, 1008},
		"label":       {keyOne, func(r *proto.RegisterParams) { r.Executor.Labels = []string{"a B c"} }, -32602, 1008},
		"resume":      {keyTwo, withResume(), -32001, 1008},
		"machine":     {"machine-token", func(r *proto.RegisterParams) { r.EnvironmentID = "" }, -32012, 1008},
	} {
		t.Log(name)
		fake, params := f.dialControl(c.credential, proto.V11), newRegisterParams()
		c.modify(&params)
		expectCode(t, fake.call(proto.MethodRegister, params), c.code)
		fake.expectClose(c.close)
	}
	registeredExecutor.sendHeartbeat()
}

func TestOutOfOrderAndInvalidRequestsAreRejected(t *testing.T) {
	f := newFixture(t, harness.Options{})
	expectCode(t, f.dialControl(keyTwo, proto.V11).call(proto.MethodHeartbeat, nil), -32600)
	fake := f.connectExecutor(keyOne)
	expectCode(t, fake.call(proto.MethodRegister, newRegisterParams()), -32600)
	expectCode(t, fake.call("session.event", nil), -32601)
	expectCode(t, fake.call(proto.MethodHeartbeat, proto.HeartbeatParams{ConnectionID: "another"}), -32602)
	expectCode(t, fake.call(proto.MethodReady, map[string]int{"session_id": 1}), -32602)
	expectCode(t, fake.call(proto.MethodReady, proto.ReadyParams{SessionID: "unknown"}), -32007)
	if got, _ := f.executorOne.Registration(); got.ConnectionID != fake.registerResult.ConnectionID || !fake.registerResult.MCPMux ||
		fake.registerResult.Protocol != proto.V11 {
		t.Errorf("registered as %+v, with the result %+v", got, fake.registerResult)
	}
}

func TestV1ConnectionHasNoV11Features(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, params := f.dialControl(keyOne, proto.V1), newRegisterParams()
	params.Protocol = proto.V1
	expectCode(t, fake.peer.Call(f.ctx, proto.MethodRegister, params, &fake.registerResult), 0)
	if fake.registerResult.Protocol != "" || fake.registerResult.Limits != (proto.Limits{}) {
		t.Errorf("the register result is %+v", fake.registerResult)
	}
	expectCode(t, fake.call(proto.MethodTokenRefresh, proto.TokenRefreshParams{Token: fake.token.Token}), -32601)
	expectCode(t, f.executorOne.Call(f.ctx, "process.list", nil, nil), -32012)
}

func TestConnectionClosesAfterRegisterTimeout(t *testing.T) {
	newFixture(t, harness.Options{RegisterTimeout: time.Millisecond}).dialControl(keyOne, proto.V11).expectClose(1008)
}

func TestTokenExpiresUnlessRefreshed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, harness.Options{TokenTTL: 3 * time.Second})
	refreshed, stale := f.connectExecutor(keyOne), f.connectExecutor(keyTwo)
	expectCode(t, stale.call(proto.MethodTokenRefresh, proto.TokenRefreshParams{Token: refreshed.token.Token}), -32001)
	expectCode(t, stale.call(proto.MethodTokenRefresh, proto.TokenRefreshParams{Token: "garbage"}), -32000)
	for len(stale.runErr) == 0 {
		expectCode(t, refreshed.call(proto.MethodTokenRefresh, proto.TokenRefreshParams{Token: f.fetchToken(keyOne).Token}), 0)
		select {
		case <-stale.peer.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
	stale.expectClose(4001)
	refreshed.sendHeartbeat() // without the refresh, its token would have expired first
	if _, status := f.dialWebSocket(stale.token.WSURL, stale.token.Token, proto.V11); status != http.StatusUnauthorized {
		t.Errorf("an expired token got %d", status)
	}
}

func TestRevokeInvalidatesTokens(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
	f.executorOne.Revoke()
	fake.expectClose(1001)
	expectSessionEnd(t, s, harness.ErrRevoked)
	assert.Must(f.AddEnvironmentKey("env_1", "one", secrets.NewValue("a new key")))
	_, exchangeStatus := f.exchangeToken(environmentPath, keyOne, "{}")
	_, upgradeStatus := f.dialWebSocket(fake.token.WSURL, fake.token.Token, proto.V11)
	if exchangeStatus != 401 || upgradeStatus != 401 {
		t.Errorf("the old key got %d and its token %d", exchangeStatus, upgradeStatus)
	}
}

func TestCloseEndsConnectionsAndPendingCalls(t *testing.T) {
	f := newFixture(t, harness.Options{})
	registered, unregistered := f.connectExecutor(keyOne), f.dialControl(keyOne, proto.V11)
	s := assert.Must(f.executorTwo.NewSession("s", nil))
	assignErr := runAsync(func() error { return s.Assign(f.ctx, nil) })
	f.Close()
	registered.expectClose(1001)
	unregistered.expectClose(1001)
	assert.ErrorIs(t, testkit.Receive(t, assignErr), harness.ErrClosed)
	if _, status := f.exchangeToken(environmentPath, keyOne, "{}"); status != http.StatusServiceUnavailable {
		t.Errorf("a token request got %d", status)
	}
}
