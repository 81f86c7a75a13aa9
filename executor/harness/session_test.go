package harness_test

import (
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestAssignWireFormatAndValidation(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
	notes := newStdioServer("notes")
	notes.Transport.SecretEnv = map[string]string{"TOKEN": "hunter2"}
	first, raw := fake.assignSession(s, notes)
	if !strings.Contains(raw, `"secret_env":{"TOKEN":"hunter2"}`) || first.Metadata.Source != "harness" || first.EnvironmentID != "env_1" {
		t.Errorf("the assign is %s", raw)
	}
	if second, raw := fake.assignSession(s); !strings.Contains(raw, `"mcp_servers":[]`) || second.Lease != first.Lease {
		t.Errorf("the assign of no servers is %s", raw)
	}
	for expected, servers := range map[string][]proto.MCPServer{
		"two servers":    {notes, notes},
		"no colon":       {newStdioServer("a: b")},
		"limit of 65536": {newStdioServer("big", strings.Repeat("x", 64<<10))},
	} {
		if err := s.Assign(f.ctx, servers); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestSecretsRequireSecretEnvCapability(t *testing.T) {
	f, events := newFixture(t, harness.Options{}), make(chan harness.Event, 8)
	fake := f.connectExecutor(keyOne, func(r *proto.RegisterParams) { r.Capabilities.MCP.SecretEnv = false })
	s, notes := assert.Must(f.executorOne.NewSession("s", func(e harness.Event) { events <- e })), newStdioServer("notes")
	notes.Transport.SecretEnv = map[string]string{"TOKEN": "hunter2"}
	if _, raw := fake.assignSession(s, notes, newStdioServer("plain")); strings.Contains(raw, "hunter2") || !strings.Contains(raw, "plain") {
		t.Errorf("the assign is %s", raw)
	}
	event := testkit.Receive(t, events)
	if _, err := s.Dial("notes")(f.ctx); err == nil || err.Error() != event.Reason || !strings.Contains(event.Reason, "secret_env") {
		t.Errorf("Dial gave %v, and the event is %+v", err, event)
	}
}

func TestAssignRetriesAfterDisconnectButNotAfterRejection(t *testing.T) {
	f := newFixture(t, harness.Options{})
	s := assert.Must(f.executorOne.NewSession("s", nil))
	assign := func() error { return s.Assign(f.ctx, nil) }
	done, fake := runAsync(assign), f.connectExecutor(keyOne)
	fake.expectRequest(proto.MethodAssign, new(proto.AssignParams)).Reply(nil, proto.NewBusyError("full"))
	expectCode(t, testkit.Receive(t, done), -32009)

	done = runAsync(assign)
	fake.expectRequest(proto.MethodAssign, new(proto.AssignParams))
	fake.disconnect()
	f.connectExecutor(keyOne, withResume()).acceptAssign()
	assert.NoError(t, testkit.Receive(t, done))
}

func TestNewerConnectionEvictsAndResumes(t *testing.T) {
	f := newFixture(t, harness.Options{})
	older := f.connectExecutor(keyOne)
	resumedSession := assert.Must(f.executorOne.NewSession("kept", nil))
	lostSession := assert.Must(f.executorOne.NewSession("dropped", nil))
	older.assignSession(resumedSession)
	older.assignSession(lostSession)
	newer := f.connectExecutor(keyOne, withResume("kept"))
	older.expectClose(4004)
	expectSessionEnd(t, lostSession, harness.ErrSessionLost)
	newer.assignSession(resumedSession)
	f.connectExecutor(keyOne)
	expectSessionEnd(t, resumedSession, harness.ErrSessionLost)
}

func TestHeartbeatsRenewLease(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	f := newFixture(t, harness.Options{LeaseTTL: ttl})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
	fake.assignSession(s, newStdioServer("notes"))
	stream := fake.openChannel(fake.newDialer(true), "s", "notes")
	for start := time.Now(); time.Since(start) < ttl*5/4; time.Sleep(ttl / 20) {
		fake.sendHeartbeat("s")
	}
	assert.NoError(t, s.Err())
	expectSessionEnd(t, s, harness.ErrLeaseExpired)
	fake.expectClose(1001)
	_ = expectChannelClosed(t, stream)
}

func TestSessionsAreReconciledAfterTwoHeartbeats(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("ours", nil))
	fake.assignSession(s)
	fake.sendHeartbeat("passing")
	fake.sendHeartbeat("ours", "stray")
	fake.sendHeartbeat("stray")
	assert.NoError(t, s.Err())
	testkit.WaitUntil(t, "a stop", func() bool { fake.sendHeartbeat("stray"); return len(fake.requests) > 0 })
	assert.ErrorIs(t, s.Err(), harness.ErrSessionLost)
	var stop proto.StopParams
	fake.expectRequest(proto.MethodStop, &stop)
	if stop.SessionID != "stray" {
		t.Errorf("stopped %q", stop.SessionID)
	}
}

func TestFencing(t *testing.T) {
	f := newFixture(t, harness.Options{})
	one, two := f.connectExecutor(keyOne), f.connectExecutor(keyTwo)
	first := assert.Must(f.executorOne.NewSession("s", nil))
	older, _ := one.assignSession(first)
	second := assert.Must(f.executorTwo.NewSession("s", nil))
	newer, _ := two.assignSession(second)
	expectSessionEnd(t, first, harness.ErrFenced)
	if newer.Lease.FencingToken <= older.Lease.FencingToken {
		t.Errorf("the fencing token went from %d to %d", older.Lease.FencingToken, newer.Lease.FencingToken)
	}
	stale := proto.ReadyParams{SessionID: "s", LeaseToken: older.Lease.Token}
	expectCode(t, one.call(proto.MethodReady, stale), -32003)
	expectCode(t, two.call(proto.MethodReady, stale), -32003)
	expectCode(t, one.call(proto.MethodEnded, proto.EndedParams{SessionID: "s"}), 0)
	assert.NoError(t, second.Err())
	assert.ErrorIs(t, first.Assign(f.ctx, nil), harness.ErrFenced)
}

func TestDrainThenStop(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
	fake.assignSession(s)
	drainErr := runAsync(func() error { return f.executorOne.Drain(f.ctx, "deploy") })
	fake.expectRequest(proto.MethodDrain, new(proto.DrainParams)).Reply(proto.DrainResult{Accepted: true}, nil)
	if !fake.sendHeartbeat("s").Drain {
		t.Error("the heartbeat result does not set drain")
	}
	rejectedSession := assert.Must(f.executorOne.NewSession("new", nil))
	assert.ErrorIs(t, rejectedSession.Assign(f.ctx, nil), harness.ErrDraining)
	assert.NoError(t, rejectedSession.Stop(f.ctx, "never assigned"))
	fake.assignSession(s, newStdioServer("notes")) // a running session's servers can still be changed

	stopErr := runAsync(func() error { return s.Stop(f.ctx, "done") })
	fake.expectRequest(proto.MethodStop, new(proto.StopParams)).Reply(proto.StopResult{Stopped: true}, nil)
	fake.sendHeartbeat("s")
	if len(stopErr)+len(drainErr) > 0 {
		t.Fatal("Stop or Drain returned before session.ended")
	}
	expectCode(t, fake.call(proto.MethodEnded, proto.EndedParams{SessionID: "s", Reason: "stopped"}), 0)
	assert.NoError(t, testkit.Receive(t, stopErr))
	assert.NoError(t, testkit.Receive(t, drainErr))
	expectSessionEnd(t, s, harness.ErrEnded)
	fake.expectClose(4005)
}

func TestExecutorCloseWorksInBothDirections(t *testing.T) {
	f := newFixture(t, harness.Options{})
	fake, s := f.connectExecutor(keyOne), assert.Must(f.executorOne.NewSession("s", nil))
	fake.assignSession(s)
	assert.NoError(t, fake.peer.Notify(f.ctx, proto.MethodClose, proto.CloseParams{Reason: "shutdown"}))
	expectSessionEnd(t, s, harness.ErrExecutorLeft)

	fake = f.connectExecutor(keyOne)
	assert.NoError(t, f.executorOne.Dismiss(f.ctx, "not needed"))
	fake.expectRequest(proto.MethodClose, new(proto.CloseParams))
	fake.expectClose(1000)
}
