//go:build linux

package stored

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
)

func TestDaemonRecoversV1Outbox(t *testing.T) {
	f := restoreFixture(t, "v1/daemon-outbox")
	plane := fakebma.Start(t, fakebma.Options{})
	f.rebindFile(plane.URL, func(baseURL string) string {
		sum := sha256.Sum256([]byte(baseURL + "/v1/environments/env_7/token exec_k7"))
		return fmt.Sprintf("outbox/%x.db", sum[:12])
	})
	daemon := f.startCommand("executord", plane.Env(), "run")
	conn := plane.Accept()

	// The two incomplete calls are reported without a request, in either order.
	results := map[any]object{}
	for range 2 {
		result := fakebma.Expect[object](plane, "tool.result")
		results[result["tool_call_id"]] = result
	}
	assert.Equal(t, results["undelivered"], decodeJSON[object](t, `{
		"session_id": "s1", "tool_call_id": "undelivered", "outcome": "succeeded", "is_error": false, "duration_ms": 61,
		"content": [
			{"type": "text", "text": "output of undelivered\n"}, {"type": "text", "text": "<é&>\n"}, {"type": "text", "text": "exit_code: 3"}
		]}`))
	assert.Equal(t, results["running"]["session_id"], "s1")
	assert.Equal(t, results["running"]["outcome"], "failed")
	assert.Contains(t, fmt.Sprint(results["running"]["content"]), "interrupted:")

	conn.OpenSession("s1")
	sendCall := func(callID string) object {
		t.Helper()
		params := object{"session_id": "s1", "tool_call_id": callID, "tool": "bash", "input": object{"command": "echo run >> runs; cat runs"}}
		return fakebma.Call[object](conn, "tool.call", params)
	}
	assert.Equal(t, sendCall("delivered <é&>"), object{"accepted": true, "answered": true})
	assert.Equal(t, sendCall("rejected"), object{"accepted": true})
	assert.Equal(t, fakebma.Expect[object](plane, "tool.result"), decodeJSON[object](t, `{
		"session_id": "s1", "tool_call_id": "rejected", "outcome": "succeeded", "is_error": false, "duration_ms": 223,
		"content": [{"type": "text", "text": "output of rejected\n"}, {"type": "text", "text": "exit_code: 0"}]}`))

	sendCall("new")
	assert.Equal(t, fakebma.Expect[fakebma.ToolResult](plane, "tool.result").Text(), "run\n|exit_code: 0", "only the new call runs")
	daemon.Signal(syscall.SIGTERM)
	assert.Equal(t, daemon.Wait(), 0, "exit code")
	assert.Equal(t, plane.CountUnread("tool.result"), 0, "extra results")
}

func TestSessionsFindV1WorkspacesAndHomes(t *testing.T) {
	f := restoreFixture(t, "v1/directories")
	plane := fakebma.Start(t, fakebma.Options{})
	f.startCommand("executord", plane.Env(), "run")
	conn := plane.Accept()
	// The second id is not a valid directory name, so its directories are named by its hash.
	for _, session := range []string{"s1", "team/é 2"} {
		conn.OpenSession(session)
		conn.StartTool(session, "bash", object{"command": `cat src/file.txt "$HOME/.toolrc"`})
		expected := fmt.Sprintf("workspace of %s\nhome of %[1]s\n|exit_code: 0", session)
		assert.Equal(t, fakebma.Expect[fakebma.ToolResult](plane, "tool.result").Text(), expected)
		conn.StopSession(session)
	}
	for _, dir := range []string{"workspaces", "homes"} {
		assert.Equal(t, readTree(t, filepath.Join(f.home, dir)), readTree(t, filepath.Join(f.dir, "home", dir)), dir)
	}
}

// Each server appends a line to a file in its home when it starts, so a server that got a new home would add a file.
func TestServersFindV1SharedHomes(t *testing.T) {
	f := restoreFixture(t, "v1/directories")
	sharedDir := filepath.Join(f.home, "shared")
	expected := readTree(t, sharedDir)
	assert.Equal(t, len(expected), 3, "shared homes in the fixture")
	for path := range expected {
		expected[path] = strings.Repeat("start\n", 2)
	}

	f.runCommand("executord", nil, "call", "--config", f.writeTempFile("mcp.json", f.readFile("mcp.json")), "mcp__local__echo", "text=hi")

	f.settings = f.readFile("settings.yaml")
	plane := fakebma.Start(t, fakebma.Options{})
	f.startCommand("executord", append(plane.Env(), "DUMMY_TOKEN=dummy-token-value"), "run")
	conn := plane.Accept()
	args := []string{"-c", `echo start >> "$HOME/starts"; exec fakeserver`}
	conn.OpenSession("s4", fakebma.Server{Key: "notes", Command: "sh", Args: args}, fakebma.Server{Key: "vault", Command: "sh", Args: args})
	plane.Connect("s4", "notes")
	plane.Connect("s4", "vault")
	conn.StopSession("s4")
	assert.Equal(t, readTree(t, sharedDir), expected)
}
