//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
)

func TestServersGetOnlyTheirVariablesAndFailIndependently(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options, "HOST_ONLY=1")
		specialKey, pinned, mispinned := f.newFakeServer("a b&c=/é"), f.newFakeServer("pinned"), f.newFakeServer("mispinned")
		specialKey.Env, specialKey.SecretEnv = map[string]string{"LOG": "warn"}, map[string]string{"TOKEN": "tok-0123456789"}
		program, err := os.ReadFile(pinned.Command)
		assert.NoError(f, err)
		pinned.SHA256, mispinned.SHA256 = fmt.Sprintf("sha256:%X", sha256.Sum256(program)), strings.Repeat("0", 64)
		unresponsive := f.newFakeServer("silent", "-initialize=silent")
		unresponsive.TimeoutMS = 50
		notes := f.openNotesSession(specialKey, pinned, mispinned, unresponsive, f.newFakeServer("twice"), f.newFakeServer("twice"),
			f.newFakeServer("exits", "-stderr=no database", "-exit=9"), f.newFakeServer("refuses", "-initialize=error"),
			fakebma.Server{Key: "missing", Command: "no-such-program"})

		assert.Equal(t, notes.Call("env", nil), "", "the empty environment")
		assert.Equal(t, f.plane.Connect("s1", specialKey.Key).Call("env", nil), "LOG=warn\nTOKEN=[redacted:TOKEN]", "the environment")
		f.plane.Connect("s1", "pinned")
		reasons := map[string]string{
			"mispinned": "command_sha256", "silent": "timeout_ms", "twice": "duplicate",
			"exits":   "status 9 before initialize was answered; stderr: no database",
			"refuses": "the database is locked", "missing": "was not found in /usr/bin:/bin",
		}
		for key, reason := range reasons {
			f.assertError(f.plane.AcceptChannel("s1", key).Initialize(), -32008, reason)
		}
		for range len(reasons) {
			status := f.expectMessage("session.status")
			key, reason, _ := strings.Cut(strings.TrimPrefix(status.Detail, "mcp_unavailable: "), ": ")
			if status.Status != "error" || reasons[key] == "" || !strings.Contains(reason, reasons[key]) {
				t.Errorf("got %+v", status)
			}
			delete(reasons, key)
		}
		f.conn.StopSession("s1")
		assert.Equal(t, f.plane.CountUnread("session.status"), 0, "the count of further reports")
	})
}

func TestOutageIsResentAfterReconnectAndRecoveryIsReported(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	f.conn.OpenSession("s1", f.newScriptServer("db", `[ -e up ] || { echo not yet >&2; exit 1; }; exec fakeserver`))
	outage := f.expectMessage("session.status")
	assert.Contains(t, outage.Detail, "mcp_unavailable: db: ", "not yet")
	f.conn.Drop()
	f.expectResume("s1")
	assert.Equal(t, f.expectMessage("session.status").Detail, outage.Detail, "the repeated report")

	f.createWorkspaceFile("up")
	for db := f.plane.AcceptChannel("s1", "db"); db.Initialize().Error != nil; {
	}
	recovery := f.expectMessage("session.status")
	assert.Equal(t, recovery.Status+" "+recovery.Detail, "running mcp_available: db", "the recovery")
}

func TestACrashFailsPendingCallsAndTheNextCallWorks(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		notes := f.openNotesSession()
		notes.StartCall("hold", nil)
		notes.StartCall("crash", object{"text": "out of cheese", "count": 42})
		for range 2 {
			f.assertError(notes.Receive(), -32008, "status 42", "out of cheese")
		}
		// The new process enforces the handshake, and has received only that and this call.
		received := strings.Split(notes.Call("received", nil), "\n")
		assert.Equal(t, len(received), 3, "the count of received lines")
		assert.Contains(t, received[0], `"name":"plane"`)
		assert.Equal(t, f.plane.CountUnread("session.status"), 0, "the count of reports")
	})
}

func TestChannelLossPreservesProcessAndDropsPendingResponses(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		notes := f.openNotesSession()
		pendingID := notes.StartCall("hold", nil)
		f.assertSameProcess(notes)
		f.plane.SetRejection("mcp", http.StatusNotFound) // as during a rollout
		if options.Mux {
			f.plane.DropMux()
		} else {
			notes.Close()
		}
		f.plane.WaitForRejection("mcp")
		f.plane.SetRejection("mcp", 0)

		notes = f.plane.Connect("s1", "notes")
		assert.Contains(t, notes.Call("received", nil), "was here", "notifications/cancelled")
		release := notes.StartCall("release", nil)
		assert.Equal(t, release, pendingID, "the reused id")
		assert.Contains(t, notes.WaitForResponse(release).Text, `"text":"1"`)
		notes.Close()
		f.assertSameProcess(f.plane.Connect("s1", "notes"))
	})
}

func TestARepeatedAssignReconcilesTheServers(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		rotated := f.newFakeServer("rotated")
		rotated.SecretEnv = map[string]string{"PIN": "v1"} // too short to be masked
		notes := f.openNotesSession(rotated, f.newFakeServer("changed"), f.newFakeServer("dropped"))
		rotatedChannel := f.plane.Connect("s1", "rotated")
		changedChannel, droppedChannel := f.plane.Connect("s1", "changed"), f.plane.Connect("s1", "dropped")

		rotated.SecretEnv["PIN"] = "v2"
		edited := f.newFakeServer("changed")
		edited.Cwd = "sub"
		f.conn.Assign(f.plane.NewAssignment("s1", 1, f.newFakeServer("notes"), rotated, edited, f.newFakeServer("added")))
		droppedChannel.WaitForClose()
		changedChannel.WaitForClose()
		assert.Contains(t, f.plane.Connect("s1", "changed").Call("cwd", nil), "/sub")
		f.plane.Connect("s1", "added")
		assert.Equal(t, rotatedChannel.Call("env", nil), "PIN=v2", "the environment")
		f.assertSameProcess(notes)

		f.conn.Assign(f.plane.NewAssignment("s1", 1, []fakebma.Server{}...))
		notes.WaitForClose()
		rotatedChannel.WaitForClose()
	})
}

// The control plane may send a call as soon as it has the session.assign response, so the change must be applied by then.
func TestACallRightAfterARotationGetsTheNewSecret(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	var servers []fakebma.Server
	for i := range 8 {
		servers = append(servers, f.newFakeServer(fmt.Sprint(i)))
	}
	last := &servers[len(servers)-1]
	last.SecretEnv = map[string]string{"PIN": "-"}
	f.conn.OpenSession("s1", servers...)
	channel := f.plane.Connect("s1", last.Key)
	for i := range 30 {
		last.SecretEnv["PIN"] = fmt.Sprint(i)
		f.conn.Assign(f.plane.NewAssignment("s1", 1, servers...))
		assert.Equal(t, channel.Call("env", nil), fmt.Sprint("PIN=", i), "the environment")
	}
}

func TestSessionsWithSameKeysAndIDsAreIsolated(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		sessions := []string{"s1", "../s1", "S1 é&server_key=x", strings.Repeat("s", 256)}
		channels := map[string]*fakebma.Channel{}
		for _, session := range sessions {
			f.conn.OpenSession(session, f.newFakeServer("notes"))
			channels[session] = f.plane.Connect(session, "notes")
			channels[session].Call("append", object{"path": "mine", "text": session})
		}
		f.conn.StopSession(sessions[0])
		for _, session := range sessions[1:] {
			assert.Equal(t, channels[session].Call("read", object{"path": "mine"}), session, "the file")
		}
	})
}
