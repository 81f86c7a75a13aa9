//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
	"github.com/executord/executord/test/support/testkit"
)

// memoryLimit is far above what the daemon needs, and far below the data volume of these tests.
const memoryLimit = 100 << 20

// newMeasuredFixture is newConnectedFixture for a test that calls assertBoundedResources.
func newMeasuredFixture(t *testing.T, options fakebma.Options) *fixture {
	program := testkit.BinaryWithoutRace(t, "./cmd/executord")
	f := newFixture(t, options)
	command := f.newDaemonCommand()
	command.Path = program
	f.daemon = testkit.StartDaemon(f, command)
	f.conn = f.plane.Accept()
	return f
}

func (f *fixture) assertBoundedResources() {
	f.Helper()
	if peak := f.readProcValue(f.daemon.Pid, "status", "VmHWM") << 10; peak > memoryLimit {
		f.Errorf("the daemon's memory peaked at %d MiB", peak>>20)
	}
	if size := len(f.daemon.Output()); size > 4<<20 {
		f.Errorf("the daemon logged %d MiB", size>>20)
	}
}

func TestMessagesPassUnchangedBothWays(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		notes := f.openNotesSession()
		const params = `{"z":9007199254740993, "name":"mirror","arguments":{"f":1.10e+2,"s":"\u00e9\/<é>","z":1,"z":2}}`
		notes.Send(`{"params":` + params + `,"id":9007199254740993,"method":"tools/call","jsonrpc":"2.0"}`)
		assert.Equal(t, notes.Receive().Text,
			`{"result":{"content":[],"structuredContent":`+params+`},"jsonrpc":"2.0","id":9007199254740993}`, "the response")

		const request = `{"jsonrpc":"2.0", "id":"r1","method":"roots/list","later":true}`
		notes.Call("stdout", object{"text": request})
		assert.Equal(t, notes.Skipped[0].Text, request, "the server's request")
		const response = `{"id":"r1","jsonrpc":"2.0","result":{"roots":[ ]}}`
		notes.Send(response)
		assert.Contains(t, notes.Call("received", nil), response)

		if !options.Mux { // only a WebSocket frame can contain a line break
			notes.Send("{\r\n  \"jsonrpc\": \"2.0\",\n  \"id\": \"pretty\",\n  \"method\": \"ping\"\n}\n")
			assert.Contains(t, notes.WaitForResponse(`"pretty"`).Text, `"result"`)
		}
	})
}

// The control plane fails the test if it receives any of the server's invalid lines.
func TestInvalidMessagesDoNotBreakChannel(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		options.MaxMCPFrame = 256 << 10
		f := newConnectedFixture(t, options)
		notes := f.openNotesSession()
		for frame, code := range map[string]int{
			`hello`: -32700, `{"jsonrpc":"2.0","id":1,"method":"ping"`: -32700, strings.Repeat("[", 200<<10): -32700,
			`{"jsonrpc":"2.0","id":1,"method":"ping"}{}`: -32700, `7`: -32600, `[]`: -32600, `{"jsonrpc":"2.0","id":1}`: -32600,
			`{"jsonrpc":"2.0","id":{},"method":"ping"}`: -32600, `{"jsonrpc":"2.0","id":1,"method":7}`: -32600,
		} {
			notes.Send(frame)
			f.assertError(notes.Receive(), code)
		}
		for _, line := range []string{
			"Server listening", `{"level":"info","id":1}`, `{"jsonrpc":"2.0"}`, `{"jsonrpc":"2.0","id":77,"result":{}}`,
			`[1,2]`, `[]`, `[{"a":1}]`, `"text"`,
			`{"jsonrpc":"2.0","method":"cut`, "\x00\x1b[2J", `{"method":"GET","status":200}`, `{"jsonrpc":"2.0","method":7}`,
		} {
			notes.Call("stdout", object{"text": line})
		}
		assert.Equal(t, len(notes.Skipped), 0, "the count of other messages")

		limit := fmt.Sprint(options.MaxMCPFrame)
		f.assertError(notes.WaitForResponse(notes.StartCall("big", object{"count": options.MaxMCPFrame})), -32006, limit)
		f.assertError(notes.WaitForResponse(notes.StartCall("echo", object{"text": strings.Repeat("x", options.MaxMCPFrame)})), -32006, limit)
		assert.Equal(t, len(notes.Call("big", object{"count": options.MaxMCPFrame - 100})), options.MaxMCPFrame-100,
			"the size of a result just under the limit")
		f.assertSameProcess(notes)
	})
}

// A strict control plane closes a socket on invalid UTF-8, so fakebma checks each text frame.
func TestResponseWithInvalidUTF8IsDelivered(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newConnectedFixture(t, options)
		f.conn.OpenSession("s1", f.newScriptServer("latin1",
			`read -r _; printf '{"jsonrpc":"2.0","id":1,"result":{"name":"caf\351"}}\r\n'; cat >/dev/null`))
		assert.Contains(t, f.plane.AcceptChannel("s1", "latin1").Initialize().Text, `"caf`)
	})
}

func TestFloodsLeaveMemoryAndTheLogBounded(t *testing.T) {
	f := newMeasuredFixture(t, fakebma.Options{})
	secret := f.newScriptServer("flood", `
		head -c 150M /dev/zero >&2; yes warning | head -c 20M >&2
		head -c 150M /dev/zero; echo; yes banner | head -n 300000
		printf '{"jsonrpc":"2.0","method":"m","params":{'; yes '"k":1,' | tr -d '\n' | head -c 50M; echo
		exec fakeserver`)
	secret.SecretEnv = map[string]string{"TOKEN": "so that masking is on"}
	notes := f.openNotesSession(secret)
	assert.Equal(t, f.plane.Connect("s1", "flood").Call("echo", object{"text": "after"}), "after", "the response")
	f.assertSameProcess(notes)
	f.assertBoundedResources()
}

func TestASlowReaderStallsOnlyItsOwnServer(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newMeasuredFixture(t, options)
		notification := fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"%s"}}`,
			strings.Repeat(f.marker+" ", 100))
		floodServer := f.newScriptServer("chatty", `read -r _; exec yes "$LINE"`)
		floodServer.Env = map[string]string{"LINE": notification}
		notes := f.openNotesSession(floodServer)
		unreadChannel := f.plane.AcceptChannel("s1", "chatty")
		unreadChannel.SendRequest("ping", object{})
		assert.Equal(t, unreadChannel.Receive().Text, notification, "the first message")

		pid, writtenBytes := testkit.FindProcesses(notification)[0], -1
		testkit.WaitUntil(t, "the server to stall", func() bool {
			for range 20 {
				notes.Call("echo", nil)
			}
			before := writtenBytes
			writtenBytes = f.readProcValue(pid, "io", "wchar")
			return writtenBytes == before || writtenBytes > memoryLimit
		})
		if writtenBytes > memoryLimit {
			t.Fatal("the server got no backpressure")
		}
		for range 2 * writtenBytes / len(notification) { // read more than was buffered
			assert.Equal(t, unreadChannel.Receive().Text, notification, "a message")
		}
		f.assertBoundedResources()
		f.conn.StopSession("s1")
		assert.Equal(t, len(f.findChildren()), 0, "the count of children")
	})
}

func TestAServerThatDoesNotReadStallsOnlyItsOwnChannel(t *testing.T) {
	runInBothChannelModes(t, func(t *testing.T, options fakebma.Options) {
		f := newMeasuredFixture(t, options)
		notes := f.openNotesSession(f.newFakeServer("deaf"))
		blockedChannel := f.plane.Connect("s1", "deaf")
		blockedID := blockedChannel.StartCall("block", object{"path": "go"})
		const count = 150
		sentCount := blockedChannel.Flood(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/x","params":{"a":"%s"}}`,
			strings.Repeat("x", 1000<<10)), count)
		lastSentCount := int64(-1)
		testkit.WaitUntil(t, "the channel to stall", func() bool {
			for range 50 {
				notes.Call("echo", nil)
			}
			before := lastSentCount
			lastSentCount = sentCount.Load()
			return lastSentCount == before
		})
		if lastSentCount == count {
			t.Error("the control plane got no backpressure")
		}
		f.assertBoundedResources()
		sentCount.Store(count)
		f.createWorkspaceFile("go")
		assert.Contains(t, blockedChannel.WaitForResponse(blockedID).Text, "unblocked")
	})
}
