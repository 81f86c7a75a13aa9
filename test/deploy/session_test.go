//go:build deploy

package deploy

import (
	"encoding/json"
	"testing"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/executor/ops"
	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

const (
	environmentKey   = harnesskit.Credential
	filesystemServer = "/opt/mcp/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
)

func newStdioServer(key, command string, args ...string) proto.MCPServer {
	return proto.MCPServer{ServerKey: key, ConnectionOrigin: proto.OriginEnvironment,
		Transport: proto.MCPTransport{Type: proto.TransportStdio, Command: command, Args: args}}
}

// openSession assigns a session with servers and one that cannot start, and checks that server's event.
func openSession(t *testing.T, p *harnesskit.ControlPlane, id string, servers ...proto.MCPServer) *harness.Session {
	events := make(chan harness.Event, 16)
	session, err := p.Executor().NewSession(id, func(e harness.Event) { events <- e })
	assert.NoError(t, err)
	assert.NoError(t, session.Assign(testkit.Context(t), append(servers, newStdioServer("broken", "/opt/bin/notes", "."))))
	event := testkit.Receive(t, events)
	if event.Type != harness.EventServerUnavailable || event.ServerKey != "broken" {
		t.Fatalf("got %+v, expected the broken server's event", event)
	}
	assert.Contains(t, event.Reason, "NOTES_TOKEN is not set", "status 1")
	return session
}

// newToolCaller returns a function that calls a tool of the server key and returns its result as JSON.
func newToolCaller(t *testing.T, session *harness.Session, key string) func(tool, arguments string) string {
	c := client.New(client.Options{Dial: session.Dial(key), StartTimeout: testkit.Timeout})
	t.Cleanup(c.Close)
	return func(tool, arguments string) string {
		t.Helper()
		params := []byte(`{"name":"` + tool + `","arguments":` + arguments + `}`)
		result, err := c.Request(testkit.Context(t), "tools/call", params, client.RequestOptions{})
		assert.NoError(t, err)
		return string(result)
	}
}

// checkFilesystemServer writes a file through the published filesystem server and reads it back.
func checkFilesystemServer(t *testing.T, call func(tool, arguments string) string) {
	call("write_file", `{"path":"proof.txt","content":"written in the workspace"}`)
	assert.Contains(t, call("read_text_file", `{"path":"proof.txt"}`), "written in the workspace")
}

// getStatus runs `command status --json`, and returns the single process that it reports.
func getStatus(t *testing.T, command string) ops.Status {
	t.Helper()
	var response struct{ Processes []ops.Status }
	assert.NoError(t, json.Unmarshal([]byte(runScript(t, command+" status --json")), &response))
	if len(response.Processes) != 1 {
		t.Fatalf("status found %+v, expected one process", response.Processes)
	}
	return response.Processes[0]
}
