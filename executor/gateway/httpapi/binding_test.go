package httpapi

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestConfirmationOfAnEarlierSessionAllowsNothing(t *testing.T) {
	f := newFixture(t, fakeEntry)
	startCall := func() (debugkit.JSON, <-chan bool) {
		session := assert.Must(f.server.ensureDefaultSession())
		succeeded := runAsync(func() bool {
			result, err := session.Call(t.Context(), "mcp__fake__mirror", nil, gateway.CallOptions{})
			return err == nil && !result.IsError
		})
		return f.waitForApproval(), succeeded
	}
	staleUse, succeeded := startCall()
	f.Do(http.StatusOK, http.MethodDelete, defaultSessionPath, "")
	assert.Equal(t, testkit.Receive(t, succeeded), false, "the call of the deleted session succeeded")

	use, succeeded := startCall()
	f.Do(http.StatusConflict, http.MethodPost, defaultSessionPath+"/events", buildConfirmation(staleUse, `"result":"allow"`))
	f.Post(defaultSessionPath+"/events", buildConfirmation(use, `"result":"allow"`))
	assert.Equal(t, testkit.Receive(t, succeeded), true, "the allowed call succeeded")
}

func TestReloadConfirmationOfAnEarlierRunAppliesNothing(t *testing.T) {
	f := newFixture(t, fakeEntry)
	// This server can write the config's directory, so the change after it needs confirmation.
	writerEntry := "  writer: {connection_origin: environment, transport: {type: stdio, command: FAKE, env: {DATA: " +
		filepath.Dir(f.configPath) + "}}}\n"
	f.server.plane.Reload(f.loadConfig(writerEntry), nil)
	f.server.plane.Reload(f.loadConfig(writerEntry+fakeEntry), nil)
	f.Do(http.StatusConflict, http.MethodPost, "/v1/config/confirm", `{"revision":2,"run_id":"earlier"}`)
	f.Post("/v1/config/confirm", `{"revision":2,"run_id":`+string(f.Get("/v1/status").Get("run_id"))+`}`)
}

func TestRequestThatHoldsADeletedDefaultLeavesTheNewEndpoint(t *testing.T) {
	f := newFixture(t, fakeEntry)
	deletedSession := f.server.findSession(DefaultSession)
	f.Do(http.StatusOK, http.MethodDelete, defaultSessionPath, "")
	response := f.Open(http.MethodPost, "/mcp", //nolint:bodyclose // Open registers a cleanup that closes it
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{}}}`)
	clientID := response.Header.Get("Mcp-Session-Id")
	assert.Equal(t, clientID != "", true, "initialize returned a session id")

	err := f.server.serveMCP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", nil), deletedSession)
	f.Post("/mcp", `{"jsonrpc":"2.0","id":2,"method":"ping"}`, "Mcp-Session-Id", clientID)
	assert.ErrorIs(t, err, gateway.ErrClosed)
}

func TestToolCallReportsItsWaitForApproval(t *testing.T) {
	f := newFixture(t, fakeEntry)
	serverTiming := runAsync(func() string {
		//nolint:bodyclose // Open registers a cleanup that closes it
		return f.Open(http.MethodPost, defaultSessionPath+"/tool_calls", `{"name":"mcp__fake__mirror"}`).Header.Get("Server-Timing")
	})
	use := f.waitForApproval()
	minWait := time.Since(assert.Must(time.Parse(time.RFC3339Nano, use.Text("processed_at"))))
	f.Post(defaultSessionPath+"/events", buildConfirmation(use, `"result":"allow"`))
	wait := assert.Must(time.ParseDuration(strings.TrimPrefix(testkit.Receive(t, serverTiming), "approval;dur=") + "ms"))
	assert.Equal(t, wait >= minWait, true, "the reported wait covers the time before the confirmation")
}
