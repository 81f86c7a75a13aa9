package mcpbridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestCrashFailsPendingCallsAndReplaysTheHandshake(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	c.callTool(1, "crash", `"count":9,"text":"out of $TOKEN"`).
		expectError(1, -32008, "exited with status 9 while running", "out of [redacted:TOKEN]")
	lines := strings.Split(c.callTool(2, "received", "").expectResult(2), "\n")
	if len(lines) != 3 {
		t.Fatalf("the new process was sent %q", lines)
	}
	assert.Contains(t, lines[0], `"id":"executord-`, `"method":"initialize","params":{"from":"the caller"}`)
	assert.Contains(t, lines[1], "notifications/initialized")
	if status := f.Status(); status.State != StateReady || status.Restarts != 1 {
		t.Errorf("the status is %+v", status)
	}
	if call := testkit.Receive(t, f.calls); call.Tool != "crash" || call.Outcome != OutcomeUnavailable {
		t.Errorf("audited %+v", call)
	}
	f.expectNoOutage()
}

func TestThreeFailedRestartsAreAnOutage(t *testing.T) {
	failMarker := newMarkerFile(t)
	f := newFixture(t, Config{}, "-fail-if", string(failMarker))
	c := f.connect().performHandshake()
	failMarker.setExists(t, true)
	c.callTool(1, "crash", `"count":1`).expectError(1, -32008)
	f.expectHealth(false, "on a restart", "told to fail")
	if n := f.launchCount.Load(); n != 1+maxFailedRestarts {
		t.Errorf("there were %d starts", n)
	}
	failMarker.setExists(t, false)
	f.Retry()
	f.expectHealth(true)
	c.callTool(2, "pid", "").expectResult(2)
}

func TestCrashLoopIsAnOutageEvenIfHandshakesSucceed(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	for id := range 1 + maxFailedRestarts {
		f.expectNoOutage()
		c.callTool(id, "crash", `"count":1`).expectError(id, -32008)
	}
	f.expectHealth(false, "while running")
}

func TestServerThatClosesStdoutIsRestarted(t *testing.T) {
	c := newFixture(t, Config{}).connect().performHandshake()
	c.callTool(1, "mute", "").expectError(1, -32008, "closed its stdout")
	c.callTool(2, "pid", "").expectResult(2)
}

func TestReconnectKeepsProcessAndDropsStaleResponses(t *testing.T) {
	f := newFixture(t, Config{})
	first := f.connect().performHandshake()
	pid := first.callTool(1, "hold", "").callTool(2, "pid", "").expectResult(2)
	first.disconnect()

	second := f.connect().performHandshake()
	// The server responds to the held call first, with the id that is now reused.
	if got := second.callTool(1, "release", "").expectResult(1); got != "1" {
		t.Fatalf("the reused id got %q", got)
	}
	received := second.callTool(2, "received", "").expectResult(2)
	assert.Contains(t, received, `"method":"notifications/cancelled","params":{"requestId":1,`)
	if strings.Count(received, `"initialize"`) != 1 || strings.Count(received, "initialized") != 1 ||
		second.callTool(1, "pid", "").expectResult(1) != pid {
		t.Errorf("the process changed, or was sent: %s", received)
	}
}

func TestCancellationFollowsAnAliasedID(t *testing.T) {
	f := newFixture(t, Config{})
	first := f.connect().performHandshake()
	first.callTool(1, "hold", "").sendRequest(2, "ping").expectResult(2)
	first.disconnect()
	c := f.connect().callTool(1, "hold", "").cancelRequest(1)
	assert.Contains(t, c.callTool(2, "received", "").expectResult(2), `"params":{"requestId":"executord-`)
	if got := c.callTool(3, "release", "").expectResult(3); got != "2" {
		t.Errorf("got %q", got)
	}
}

func TestPendingHandshakeResultIsReusedByNextChannel(t *testing.T) {
	gateMarker := newMarkerFile(t)
	f := newFixture(t, Config{}, "-wait-for", string(gateMarker))
	first := f.connect().sendRequest(0, "initialize")
	testkit.WaitUntil(t, "the handshake to be sent", f.isHandshaking)
	second := f.connect().sendRequest(`"again"`, "initialize")
	_ = testkit.Receive(t, first.serveErr)
	gateMarker.setExists(t, true)
	assert.Contains(t, second.expectResult(`"again"`), "fakeserver")
	got := second.performHandshake().callTool(1, "received", "").expectResult(1)
	if strings.Count(got, `"initialize"`) != 1 || strings.Contains(got, "cancelled") {
		t.Errorf("the process was sent: %s", got)
	}
}

func TestServerRequestsFailWhenCallerDisconnects(t *testing.T) {
	f := newFixture(t, Config{})
	first := f.connect().performHandshake().printLine(1, `{"jsonrpc":"2.0","id":"q","method":"roots/list"}`)
	assert.Contains(t, first.readMessage().raw, "roots/list")
	first.disconnect()
	second := f.connect().send(`{"jsonrpc":"2.0","id":"q","result":{"stale":true}}`)
	if got := second.callTool(2, "received", "").expectResult(2); !strings.Contains(got, `"id":"q","error"`) || strings.Contains(got, "stale") {
		t.Errorf("the process was sent: %s", got)
	}
}

func TestServerPingsSucceedWithoutCaller(t *testing.T) {
	clientConn, bridgeConn := channel.Pipe(1 << 10)
	context.AfterFunc(testkit.Context(t), func() { _ = clientConn.Close() })
	f := newFixture(t, Config{Launch: func(context.Context, io.Writer) (Child, error) { return NewConnChild(bridgeConn), nil }})
	server, first := &caller{t: t, conn: clientConn}, f.connect().sendRequest(1, "initialize")
	server.readMessage()
	server.sendRequest(7, "ping")
	assert.Contains(t, first.readMessage().raw, "ping")
	first.disconnect()
	assert.Contains(t, server.expectResult(7), `"result":{}`)
	assert.Contains(t, server.sendRequest(8, "ping").expectResult(8), `"result":{}`)
	server.sendRequest(9, "roots/list").expectError(9, -32603, "no client")
}

func TestResponseForExitedProcessIsDropped(t *testing.T) {
	const elicitation = `{"jsonrpc":"2.0","id":0,"method":"elicitation/create"}`
	c := newFixture(t, Config{}).connect().performHandshake().printLine(1, elicitation)
	c.readMessage()
	c.expectResult(1)
	assert.Contains(t, c.callTool(2, "crash", "").readMessage().raw, "notifications/cancelled", `"requestId":0`)
	c.expectError(2, -32008)
	serverRequest := c.printLine(3, elicitation).readMessage()
	c.expectResult(3)
	c.send(`{"jsonrpc":"2.0","id":0,"result":"old"}`).send(`{"jsonrpc":"2.0","id":%s,"result":"new"}`, serverRequest.ID)
	if got := c.callTool(4, "received", "").expectResult(4); strings.Contains(got, "old") || !strings.Contains(got, `"id":0,"result":"new"`) {
		t.Errorf("the process was sent: %s", got)
	}
}

func TestRelaunchWaitsForCallsAndKeepsTheChannel(t *testing.T) {
	gateMarker := newMarkerFile(t)
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	oldPID := c.callTool(1, "wait", fmt.Sprintf(`"path":%q`, gateMarker)).callTool(2, "pid", "").expectResult(2)
	f.Relaunch(f.newLaunch())
	c.callTool(3, "pid", "").callTool(4, "pid", "").cancelRequest(4)
	testkit.WaitUntil(t, "the cancelled call", func() bool { return len(f.calls) == 2 })
	gateMarker.setExists(t, true)
	if got, pid := c.expectResult(1), c.expectResult(3); got != "waited" || pid == oldPID {
		t.Errorf("got %q, then pid %s after %s", got, pid, oldPID)
	}
	c.sendRequest(5, "ping").expectResult(5)
	f.expectNoOutage()
}

func TestRelaunchEndsAnOutage(t *testing.T) {
	f := newFixture(t, Config{}, "-initialize", "error")
	c := f.connect()
	c.sendRequest(1, "initialize").expectError(1, -32008)
	f.expectHealth(false)
	f.Relaunch(f.newLaunch())
	f.expectHealth(true)
	c.performHandshake().callTool(2, "pid", "").expectResult(2)
}

func TestDrainRejectsNewRequestsAndCompletesPendingRequests(t *testing.T) {
	gateMarker := newMarkerFile(t)
	f := newFixture(t, Config{}, "-discover", "modern")
	c := f.connect().sendRequest(9, "subscriptions/listen").callTool(1, "wait", fmt.Sprintf(`"path":%q`, gateMarker))
	c.sendRequest(2, "ping").expectResult(2)
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	if err := f.Drain(expired); !errors.Is(err, context.Canceled) {
		t.Fatalf("Drain returned %v with a call running", err)
	}
	c.sendRequest(3, "ping").expectError(3, -32008, "being stopped")
	gateMarker.setExists(t, true)
	if err := f.Drain(testkit.Context(t)); err != nil {
		t.Fatal(err)
	}
	f.stop()
	c.expectResult(1)
	c.expectError(9, -32008, "stopped")
	if err := testkit.Receive(t, c.serveErr); !errors.Is(err, ErrStopped) {
		t.Errorf("Serve returned %v", err)
	}
}

func TestStopKillsServerThatIgnoresStdinAndSIGTERM(t *testing.T) {
	f := newFixture(t, Config{}, "-stubborn")
	pid, _ := strconv.Atoi(f.connect().performHandshake().callTool(1, "pid", "").expectResult(1))
	f.stop()
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("process %d: %v", pid, err)
	}
}

func TestStopIsNotBlockedByPeersThatDoNotRead(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	for id := range 8 {
		c.callTool(id, "big", `"count":900000`)
	}
	c.callTool(9, "echo", `"text":"`+strings.Repeat("x", 900000)+`"`)
	f.stop()
	if testkit.Receive(t, c.serveErr) == nil {
		t.Error("Serve returned no error")
	}
}

func TestBufferedOutputIsReadableAfterDrainDeadline(t *testing.T) {
	f := newFixture(t, Config{})
	child, err := f.newLaunch("-banner", "last words", "-exit", "0")(t.Context(), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer child.Close()
	child.Wait()
	time.Sleep(drainGrace + 100*time.Millisecond) // simulates a relay that is blocked by its caller
	if line, err := child.Read(nil); string(line) != "last words" {
		t.Errorf("read %q, %v", line, err)
	}
	if line, err := child.Read(nil); err == nil {
		t.Errorf("read %q past the end", line)
	}
}

// A stateless server has no handshake to replay, so a process may start and exit without receiving a request.
func TestIdleExitIsNotCountedAsCrashLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Key: "idle", OnHealth: func(h Health) { t.Errorf("reported %+v", h) },
			Launch: func(context.Context, io.Writer) (Child, error) {
				bridgeConn, serverConn := channel.Pipe(DefaultLimit)
				time.AfterFunc(10*stableUptime, func() { _ = serverConn.Close() })
				go func() {
					if _, err := serverConn.Read(nil); err == nil {
						_ = channel.Send(serverConn, []byte(`{"jsonrpc":"2.0","id":1,"result":{}}`))
					}
				}()
				return NewConnChild(bridgeConn), nil
			}})
		go s.Run(t.Context())
		(&fixture{Server: s, t: t}).connect().sendRequest(1, "tools/list").expectResult(1)
		time.Sleep(time.Hour)
	})
}
