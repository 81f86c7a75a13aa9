//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
)

const shortHeartbeat = 100 * time.Millisecond

func TestDaemonRegistersSendsHeartbeatsAndShutsDown(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{HeartbeatInterval: shortHeartbeat}, "BMA_LABELS=eu-1,gpu")
	registration := f.conn.Register
	assert.Equal(t, registration.Protocol, fakebma.V11, "the protocol")
	assert.Equal(t, fmt.Sprint(registration.Executor), fmt.Sprintf("{executord linux %s [eu-1 gpu]}", runtime.GOARCH), "the executor")
	assert.Equal(t, registration.Resume, nil, "the first resume")
	if c := registration.Capabilities; !c.MCP.Stdio || !c.MCP.SecretEnv || !c.Shell.Enabled || !c.Files.Enabled || !c.Process.Enabled {
		t.Errorf("the capabilities are %+v", c)
	}
	assert.Equal(t, len(f.expectMessage("executor.heartbeat").ActiveSessions), 0, "the count of sessions")
	notes := f.openNotesSession()
	for !slices.Equal(f.expectMessage("executor.heartbeat").ActiveSessions, []string{"s1"}) {
	}

	f.daemon.Signal(syscall.SIGTERM)
	notes.WaitForClose()
	f.expectMessage("executor.close")
	assert.Equal(t, f.conn.WaitForClose(), 1000, "the close code")
	f.assertExitCode(0)
	assert.Equal(t, len(f.findChildren()), 0, "the count of children")
}

func TestTokensAreRefreshedOnTheOpenConnection(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{TokenLifetime: 4 * time.Second})
	if first := f.expectMessage("executor.token.refresh"); first.Token == f.expectMessage("executor.token.refresh").Token {
		t.Error("two refreshes had the same token")
	}
}

func TestV1ConnectionUsesOnlyV1MethodsAndResumesAfterTokenExpiry(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{V1: true})
	assert.Equal(t, f.conn.Register.Protocol, fakebma.V1, "the protocol")
	notes := f.openNotesSession()
	rpcErr := f.conn.CallExpectingError(-32012, "process.list", object{"session_id": "s1"})
	assert.Equal(t, rpcErr.Data.Capability, "process.enabled", "the missing capability")
	f.conn.Close(4001)
	f.expectResume("s1")
	f.assertSameProcess(notes)
	assert.Equal(t, f.expectResult(f.conn.StartTool("s1", "bash", object{"command": "echo hi"})).Text(), "hi\n|exit_code: 0", "bash's output")
}

func TestDaemonResumesAfterRetryableCloseCodes(t *testing.T) {
	t.Parallel()
	for _, code := range []int{0, 1000, 1001, 1011, 4001, 4002, 4005} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			f := newConnectedFixture(t, fakebma.Options{Mux: code%2 == 0})
			notes, tokens := f.openNotesSession(), len(f.plane.Tokens())
			pendingID := notes.StartCall("wait", object{"path": "go"})
			if code == 0 {
				f.conn.Drop()
			} else {
				f.conn.Close(code)
			}
			f.expectResume("s1")
			assert.Equal(t, len(f.plane.Tokens()), tokens+1, "the count of tokens")
			f.createWorkspaceFile("go")
			assert.Contains(t, notes.WaitForResponse(pendingID).Text, "waited")
			f.conn.StopSession("s1")
		})
	}
}

func TestFatalCloseStopsDaemonAndChildren(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		terminate func(*fixture)
		code      int
	}{
		"4003": {func(f *fixture) { f.conn.Close(4003) }, 4},
		"4004": {func(f *fixture) { f.conn.Close(4004) }, 4},
		"executor.close": {func(f *fixture) {
			f.conn.Send([]byte(`{"jsonrpc":"2.0","method":"executor.close","params":{"reason":"retired"}}`))
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newConnectedFixture(t, fakebma.Options{})
			f.openNotesSession()
			c.terminate(f)
			f.assertExitCode(c.code)
			assert.Equal(t, len(f.findChildren()), 0, "the count of children")
			assert.Equal(t, f.plane.CountUnread("executor.register"), 1, "the count of reconnects")
		})
	}
}

func TestOnlyAuthErrorsAreFatalBeforeFirstConnection(t *testing.T) {
	t.Parallel()
	for _, endpoint := range []string{"token", "control"} {
		for status, isFatal := range map[int]bool{401: true, 403: true, 404: false, 503: false} {
			t.Run(fmt.Sprint(endpoint, status), func(t *testing.T) {
				f := newFixture(t, fakebma.Options{})
				f.plane.SetRejection(endpoint, status)
				f.startDaemon()
				f.daemon.WaitForOutput(fmt.Sprint("HTTP ", status))
				if isFatal {
					f.assertExitCode(3)
					return
				}
				f.plane.SetRejection(endpoint, 0)
				assert.Equal(t, f.plane.Accept().Register.Resume, nil, "the first resume")
			})
		}
	}
}

func TestAuthErrorAfterFirstConnectionIsRetried(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	notes := f.openNotesSession()
	f.plane.SetRejection("token", http.StatusUnauthorized)
	f.conn.Drop()
	f.plane.WaitForRejection("token")
	f.plane.SetRejection("token", 0)
	f.expectResume("s1")
	f.assertSameProcess(notes)
}

func TestLeaseExpiryStopsSessionsAndPreservesWorkspaces(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{HeartbeatInterval: shortHeartbeat})
	notes := f.openNotesSession()
	notes.Call("append", object{"path": "kept", "text": "still here"})
	var hasResponded atomic.Bool
	f.plane.Override("executor.heartbeat", func() error { // grant one short lease, then stop responding
		if hasResponded.Swap(true) {
			f.plane.SetLease(time.Hour)
			return fakebma.ErrNoResponse
		}
		f.plane.SetLease(time.Second)
		return nil
	})
	notes.WaitForClose()
	f.conn.WaitForClose()
	f.plane.SetLease(time.Hour)
	f.plane.Override("executor.heartbeat", nil)
	f.expectResume()

	f.conn.Assign(f.plane.NewAssignment("s1", 2, f.newFakeServer("notes")))
	notes = f.plane.Connect("s1", "notes")
	assert.Equal(t, notes.Call("read", object{"path": "kept"}), "still here", "the file")
	assert.Equal(t, len(f.findChildren()), 1, "the count of children")
	assert.Equal(t, f.plane.CountUnread("session.ended"), 0, "the count of session.ended")
}

func TestAHigherFencingTokenReplacesTheLeaseAndALowerIsRefused(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	notes := f.openNotesSession()
	stale := f.plane.NewAssignment("s1", 1, f.newFakeServer("other"))
	f.conn.Assign(f.plane.NewAssignment("s1", 5))
	assert.Equal(t, f.expectMessage("session.ready").LeaseToken, "lease-s1-5", "the lease")
	f.conn.CallExpectingError(-32003, "session.assign", stale)
	f.conn.Assign(f.plane.NewAssignment("s1", 5))
	f.assertSameProcess(notes)
	f.conn.StopSession("s1")
	assert.Equal(t, f.plane.CountUnread("session.ready"), 0, "the count of further session.ready")
	f.conn.CallExpectingError(-32007, "session.stop", object{"session_id": "s2", "reason": "never assigned"})
}

func TestControlPlaneDrainRejectsSessionsUntilNextConnection(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	notes := f.openNotesSession()
	drainAck := fakebma.Call[fakebma.Ack](f.conn, "executor.drain", object{"reason": "deploy", "deadline_ms": 60000})
	assert.Equal(t, fmt.Sprint(drainAck.Accepted, drainAck.ActiveSessions), "true [s1]", "the response")
	assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "session.assign", f.plane.NewAssignment("s2", 1)).Accepted, false, "accepted")
	f.assertSameProcess(notes)
	f.conn.Close(4005)
	f.expectResume("s1")
	f.conn.OpenSession("s2")
}

func TestSIGTERMRejectsNewWorkAndCompletesRunningCalls(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options, "--drain-timeout=1h")
		notes := f.openNotesSession()
		request := notes.StartCall("wait", object{"path": "go"})
		call := f.conn.StartTool("s1", "bash", object{"command": "until [ -e go ]; do sleep 0.02; done; echo done"})
		f.assertSameProcess(notes) // confirms that the request has arrived

		f.daemon.Signal(syscall.SIGTERM)
		for notes.WaitForResponse(notes.StartCall("echo", nil)).Error == nil {
		}
		assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "session.assign", f.plane.NewAssignment("s2", 1)).Accepted, false, "accepted")
		params := object{"session_id": "s1", "tool_call_id": "late", "tool": "bash", "input": object{"command": "true"}}
		rpcErr := f.conn.CallExpectingError(-32009, "tool.call", params)
		assert.Equal(t, rpcErr.Data.Retryable, true, "retryable")

		f.createWorkspaceFile("go")
		assert.Contains(t, notes.WaitForResponse(request).Text, "waited")
		assert.Equal(t, f.expectResult(call).Text(), "done\n|exit_code: 0", "bash's output")
		f.expectMessage("executor.close")
		f.assertExitCode(0)
	})
}

func TestOnceServesOneSessionAndExitsAfterSessionEndedIsAcknowledged(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{}, "--once")
	f.openNotesSession()
	assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "session.assign", f.plane.NewAssignment("s2", 1)).Accepted, false, "accepted")
	f.plane.Override("session.ended", func() error { return fakebma.ErrNoResponse })
	f.conn.StopSession("s1")
	f.plane.Override("session.ended", nil)
	f.conn.Drop()
	f.expectResume()
	assert.Equal(t, f.expectMessage("session.ended").SessionID, "s1", "the ended session")
	f.expectMessage("executor.close")
	f.assertExitCode(0)
}

// The control plane fails the test if more than eight requests are in flight.
func TestUnacknowledgedResultsDoNotBlockHeartbeats(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{HeartbeatInterval: shortHeartbeat})
	f.conn.OpenSession("s1")
	f.plane.Override("tool.result", func() error { return fakebma.ErrNoResponse })
	pendingCalls := map[string]bool{}
	for i := range 20 {
		pendingCalls[f.conn.StartTool("s1", "write", object{"path": fmt.Sprint(i), "content": ""})] = true
	}
	f.expectMessage("tool.result")
	for range f.plane.CountUnread("executor.heartbeat") + 3 {
		f.expectMessage("executor.heartbeat")
	}
	f.conn.Drop()
	f.conn.WaitForClose()
	for f.plane.CountUnread("tool.result") > 0 {
		f.expectMessage("tool.result")
	}
	f.plane.Override("tool.result", nil)
	f.expectResume("s1")
	for len(pendingCalls) > 0 {
		delete(pendingCalls, fakebma.Expect[fakebma.ToolResult](f.plane, "tool.result").ToolCallID)
	}
	files, err := os.ReadDir(f.getWorkspacePath("."))
	assert.NoError(f, err)
	assert.Equal(t, len(files), 20, "the count of files")
}

func TestInvalidControlFrameDoesNotBreakConnection(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	notes := f.openNotesSession()
	for frame, code := range map[string]int{
		``: -32700,
		`{"jsonrpc":"2.0","id":"x","method":"session.stop"`:                                     -32700,
		strings.Repeat("[", 1<<20):                                                              -32700,
		`[{"jsonrpc":"2.0","id":"x","method":"executor.drain","params":{}}]`:                    -32600,
		`{"jsonrpc":"1.0","id":"x","method":"executor.drain","params":{}}`:                      -32600,
		`{"jsonrpc":"2.0","id":"x"}`:                                                            -32600,
		`null`:                                                                                  -32600,
		`{"jsonrpc":"2.0","id":"x","method":"mcp.list","params":{}}`:                            -32601,
		`{"jsonrpc":"2.0","id":"x","method":"` + strings.Repeat("m", 1<<20) + `"}`:              -32601,
		`{"jsonrpc":"2.0","id":"x","method":"session.assign"}`:                                  -32602,
		`{"jsonrpc":"2.0","id":"x","method":"session.assign","params":[]}`:                      -32602,
		`{"jsonrpc":"2.0","id":"x","method":"session.stop","params":{"session_id":7}}`:          -32602,
		`{"jsonrpc":"2.0","id":"x","method":"turn.start","params":{}}`:                          -32012,
		`{"jsonrpc":"2.0","id":"x","method":"terminal.open","params":{}}`:                       -32012,
		`{"jsonrpc":"2.0","id":"x","method":"m","params":"` + strings.Repeat("x", 9<<20) + `"}`: -32006,
	} {
		f.conn.Send([]byte(frame))
		assert.Equal(t, f.plane.WaitForUnmatchedError().Code, code, fmt.Sprintf("the error for %.80q", frame))
	}
	// None of these frames may get a response.
	f.conn.Send([]byte(`{"jsonrpc":"2.0","id":"never asked","result":{}}`))
	f.conn.Send([]byte(`{"jsonrpc":"2.0","id":"","error":{"code":-32700,"message":"parse_error"}}`))
	f.conn.Send([]byte(`{"jsonrpc":"2.0","method":"added.later","params":{}}`))
	f.assertSameProcess(notes)
	f.conn.StopSession("s1")
}

// A response that echoed an oversized value would exceed the frame limit, which the control plane checks.
func TestErrorResponsesToOversizedValuesFitFrameLimit(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{Machine: true})
	f.conn.OpenSession("s1")
	oversizedValue := strings.Repeat("\x01", 200<<10)
	for method, params := range map[string]object{
		"session.stop": {"session_id": "s1", "reason": "r"},
		"tool.call":    {"session_id": "s1", "tool_call_id": "t", "tool": "read", "input": object{"path": "none"}},
		"tool.cancel":  {"session_id": "s1", "tool_call_id": "t"},
		"process.start": {
			"session_id": "s1", "process_id": "p", "argv": []string{"true"}, "cwd": ".", "stdin": "open", "stderr": "merge", "io_mode": "pty",
		},
		"process.read":    {"session_id": "s1", "process_id": "p", "stream": "stdout", "cursor": 0},
		"process.write":   {"session_id": "s1", "process_id": "p", "data": ""},
		"terminal.open":   {"terminal_id": "t", "kind": "human", "shell": "sh", "cwd": "."},
		"terminal.attach": {"terminal_id": "t", "epoch": 1, "stream_id": "s", "host": object{}},
		"terminal.close":  {"terminal_id": "t"},
	} {
		for name := range params {
			if method == "session.stop" && name == "reason" {
				continue // this request would be valid and stop the session
			}
			oversizedParams := maps.Clone(params)
			oversizedParams[name] = oversizedValue
			if name != "tool_call_id" && method == "tool.call" {
				oversizedParams["tool_call_id"] = name
			}
			f.conn.CallIgnoringResponse(method, oversizedParams)
		}
	}
	f.conn.StopSession("s1")
}
