// Package debug_test runs `executord debug` as a process, as docs/debug.md describes.
package debug_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

const sessionPath = "/v1/sessions/default"

// formatServer returns the config line of a fake server whose tools need no approval.
func formatServer(key, transport string) string {
	return "  " + key + ": {connection_origin: environment, permission: {mode: always_allow}, transport: {type: stdio, command: FAKE, " + transport + "}}\n"
}

func newProject(t *testing.T, entries ...string) *debugkit.Project {
	t.Parallel()
	return debugkit.NewProject(t, "mcp:\n"+strings.Join(entries, ""))
}

func listToolNames(d *debugkit.Process) string {
	return debugkit.JoinField(d.Get(sessionPath+"/tools").List("tools"), "name")
}

// markServer sends a marker to the fake server named key. isMarked detects it until that process restarts.
func markServer(d *debugkit.Process, key string) {
	d.Call("default", "mcp__"+key+"__echo", `{"text":"a mark"}`)
}

func isMarked(d *debugkit.Process, key string) bool {
	return strings.Contains(d.Call("default", "mcp__"+key+"__received", "{}"), "a mark")
}

// isProcessRunning reports whether any process has text in its command line.
func isProcessRunning(text string) bool {
	for _, path := range assert.Must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), text) {
			return true
		}
	}
	return false
}

func TestBadUsageExitsWith2(t *testing.T) {
	p := newProject(t, formatServer("notes", ""))
	busyAddress := strings.TrimPrefix(debugkit.Run(t, p.Debug()).URL, "http://")
	for expected, args := range map[string][]string{
		"--config agent.yaml":       {"debug", "agent.yaml"},
		"choose another address":    {"debug", "--config", p.Config, "--listen", busyAddress},
		"needs BMA_ENVIRONMENT_KEY": {"debug", "--config", p.Config, "--machine-external"},
		"choose either":             {"debug", "--config", p.Config, "--machine-external", "--machine-command", "true"},
		".vscode/mcp.json":          {"debug"},
		"set EXECUTORD_TOKEN":       {"debug", "shell", "--listen", busyAddress},
	} {
		command := p.Command(args...)
		output, _ := command.CombinedOutput()
		assert.Contains(t, string(output), expected)
		assert.Equal(t, command.ProcessState.ExitCode(), 2)
	}
}

func TestConfiguredTokenIsNotLoggedOrInherited(t *testing.T) {
	const token = "a-token-of-the-user"
	p := newProject(t, formatServer("notes", `env: {COPY: "${EXECUTORD_TOKEN:-unset}"}`))
	p.Env = append(p.Env, "EXECUTORD_TOKEN="+token)
	d := debugkit.Run(t, p.Debug())
	assert.Equal(t, strings.Contains(d.Stderr(), token), false)
	d.Do(http.StatusUnauthorized, "GET", sessionPath, "")
	d.Token = token
	assert.Equal(t, d.Call("default", "mcp__notes__env", "{}"), "COPY=unset")
}

func TestDiscoveredConfigRequiresConfirmation(t *testing.T) {
	p := newProject(t)
	configPath := hostkit.WriteFile(t, filepath.Join(p.Dir, ".vscode", "mcp.json"),
		"\ufeff{\"servers\":{ // ours\r\n\"my.notes\":{\"command\":\""+testkit.Binary(t, "./test/support/fakeserver")+"\"},}}")
	args := []string{"debug", "--listen", "127.0.0.1:0", "--approve-all"}
	errorOutput, _ := p.Command(append(args, "--stdio")...).CombinedOutput()
	assert.Contains(t, string(errorOutput), "using "+configPath, "pass --config")

	interactiveCommand := p.Command(args...)
	terminal := assert.Must(pty.Start(interactiveCommand))
	defer terminal.Close()
	waitForText(t, terminal, "Run it? [y/N]")
	assert.Must(io.WriteString(terminal, "y\n"))
	waitForText(t, terminal, "MCP endpoint")
	assert.Must(io.WriteString(terminal, "\x03"))
	assert.NoError(t, interactiveCommand.Wait())

	d := debugkit.Run(t, p.Command(args...))
	assert.Equal(t, d.Call("default", "mcp__my-notes__cwd", "{}"), p.Dir)
}

// waitForText reads from terminal until the output ends with text.
func waitForText(t *testing.T, terminal io.Reader, text string) {
	t.Helper()
	for terminalOutput, next := "", make([]byte, 1); !strings.HasSuffix(terminalOutput, text); terminalOutput += string(next) {
		if _, err := io.ReadFull(terminal, next); err != nil {
			t.Fatalf("no %q in %q: %v", text, terminalOutput, err)
		}
	}
}

func TestLiveReload(t *testing.T) {
	p := newProject(t, formatServer("kept", ""), formatServer("changed", "env: {LEVEL: one}"), formatServer("gone", ""))
	d := debugkit.Run(t, p.Debug())
	markServer(d, "kept")
	markServer(d, "changed")
	events := d.Stream("GET", sessionPath+"/events/stream", "")

	p.Write("mcp:\n  kept: {comand: x}\n")
	d.WaitForStderr("the old one stays in force")
	assert.Contains(t, d.Get("/v1/status").Text("reload", "error"), "agent.yaml:2", "comand")
	assert.Contains(t, listToolNames(d), "mcp__gone__echo")

	p.Write("mcp:\n" + formatServer("kept", "") + formatServer("changed", "env: {LEVEL: two}") + formatServer("added", ""))
	events.WaitForEvent("type", "session.updated")
	assert.Equal(t, d.Call("default", "mcp__changed__env", "{}"), "LEVEL=two")
	assert.Equal(t, isMarked(d, "kept") && !isMarked(d, "changed"), true)
	names := listToolNames(d)
	assert.Equal(t, strings.Contains(names, "mcp__added__echo") && !strings.Contains(names, "gone"), true)
}

func TestReloadFromWritableDirectoryRequiresConfirmation(t *testing.T) {
	p := newProject(t, formatServer("notes", "cwd: ."))
	d := debugkit.Run(t, p.Debug())
	p.Write("mcp:\n" + formatServer("notes", "cwd: .") + formatServer("added", ""))
	d.WaitForStderr("a sandboxed program could have written it")
	reload := d.Get("/v1/status").Get("reload")
	assert.Contains(t, reload.Get("changes"), "added")
	assert.Equal(t, strings.Contains(listToolNames(d), "added"), false)

	d.Post("/v1/config/confirm", `{"revision":`+string(reload.Get("revision"))+`}`)
	assert.Contains(t, listToolNames(d), "mcp__added__echo")
}

func TestFailedServerEmitsOneEventAndRecovers(t *testing.T) {
	p := newProject(t)
	failureFile := hostkit.WriteFile(t, filepath.Join(hostkit.NewDir(t), "fault"), "")
	p.Write("mcp:\n" + formatServer("good", "") + formatServer("notes", "args: [-fail-if, "+failureFile+"], env: {DIR: "+filepath.Dir(failureFile)+"}"))
	d := debugkit.Run(t, p.Debug())
	events := d.Stream("GET", sessionPath+"/events/stream", "")
	tools := d.Get(sessionPath + "/tools")
	assert.Equal(t, strings.Contains(string(tools.Get("tools")), "mcp__notes__"), false)
	failure := events.WaitForEvent("type", "session.mcp_server_unavailable")
	assert.Equal(t, failure.Text("server_key"), "notes")
	assert.Contains(t, failure.Text("reason"), "status 1")
	assert.Contains(t, tools.List("notices")[0], "notes", "status 1")

	assert.NoError(t, os.Remove(failureFile))
	testkit.WaitUntil(t, "the tools to return", func() bool { return strings.Contains(listToolNames(d), "mcp__notes__echo") })
	assert.Equal(t, debugkit.JoinField(d.Get(sessionPath+"/events").List("data"), "type"), "session.mcp_server_unavailable session.mcp_server_available")
}

func TestEnableBuiltinsInRunningSession(t *testing.T) {
	d := debugkit.Run(t, newProject(t, formatServer("notes", "")).Debug())
	markServer(d, "notes")
	assert.Contains(t, d.Post(sessionPath+"/tool_calls", `{"name":"bash","input":{"command":"true"}}`), `"isError":true`)
	toolset := string(d.Get(sessionPath).List("agent", "tools")[0])
	d.Post(sessionPath, `{"agent":{"tools":[`+toolset+`,{"type":"agent_toolset_20260401"}]}}`)
	permissions := map[string]string{}
	for _, tool := range d.Get(sessionPath + "/tools").List("tools") {
		permissions[tool.Text("name")] = tool.Text("permission")
	}
	assert.Equal(t, permissions["bash"]+" "+permissions["grep"], "always_ask always_ask")

	events, result := d.Stream("GET", sessionPath+"/events/stream", ""), make(chan string, 1)
	go func() {
		defer close(result)
		result <- d.Call("default", "bash", `{"command":"echo $((6*7)) > answer; cat answer"}`)
	}()
	toolUse := events.WaitForEvent("evaluated_permission", "ask")
	d.WaitForStderr("bash waits for approval (session default, tool_use_id " + toolUse.Text("id"))
	d.Post(sessionPath+"/events", `{"events":[{"type":"user.tool_confirmation","tool_use_id":"`+toolUse.Text("id")+`","result":"allow"}]}`)
	assert.Contains(t, testkit.Receive(t, result), "42")
	assert.Equal(t, d.Call("default", "mcp__notes__read", `{"path":"answer"}`), "42\n") // one workspace
	assert.Equal(t, isMarked(d, "notes"), true)
}

func TestDescendantsTerminateOnExit(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			p := newProject(t, formatServer("notes", ""))
			d := debugkit.Run(t, p.Debug())
			label := "descendant-" + d.Token
			d.Call("default", "mcp__notes__orphan", `{"text":"`+label+`"}`)
			testkit.WaitUntil(t, "the descendant to start", func() bool { return isProcessRunning(label) })
			events := d.Stream("GET", sessionPath+"/events/stream", "")
			assert.NoError(t, d.Command.Process.Signal(signal))
			if code := d.ExitCode(); signal == syscall.SIGTERM {
				assert.Equal(t, code, 0)
				events.WaitForEvent("type", "session.deleted")
			}
			testkit.WaitUntil(t, "the descendant to end", func() bool { return !isProcessRunning(label) })
		})
	}
}
