//go:build real

// Package claude_test runs the Claude worker with a real MCP server, against the fake service.
package claude_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

type object = fakeclaude.Object

const routeSendEvents = "POST /v1/sessions/{session_id}/events"

func encodeJSON(value object) string {
	data, _ := json.Marshal(value) // value has only JSON-compatible types
	return string(data)
}

func TestFilesystemServerAcrossKills(t *testing.T) {
	program := testkit.Binary(t, "./cmd/executord-claude")
	server := filepath.Join(testkit.NPM(t), "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
	fake, dir := fakeclaude.Start(t, fakeclaude.Options{}), hostkit.NewDir(t)
	data, keys := filepath.Join(dir, "data"), filepath.Join(dir, "keys")
	keyFile := hostkit.WriteFile(t, keys+"/key", fakeclaude.EnvironmentKey)
	hostkit.WriteFile(t, keys+"/README", "keys live here")
	hostkit.WriteFile(t, data+"/given.txt", "from the user")
	config := hostkit.WriteFile(t, dir+"/project/.mcp.json", encodeJSON(object{"mcpServers": object{
		"fs": object{"command": testkit.Tool(t, "node"), "args": []string{server, data, keys}}}}))
	newCommand := func(credential string, args ...string) *exec.Cmd {
		c := exec.CommandContext(t.Context(), program, append(args, "--config", config)...)
		c.Env = []string{"PATH=/usr/bin:/bin", "AWS_EC2_METADATA_DISABLED=true", "BMA_HOME=" + dir + "/home", credential,
			"EXECUTORD_SETTINGS=" + hostkit.WriteFile(t, dir+"/settings.yaml", "{}"),
			"ANTHROPIC_BASE_URL=" + fake.URL, "ANTHROPIC_ENVIRONMENT_ID=" + fakeclaude.EnvironmentID}
		return c
	}

	agent := fake.AddAgent(nil)
	applyOutput, err := newCommand("ANTHROPIC_API_KEY="+fakeclaude.APIKey, "apply", "--agent", agent).CombinedOutput()
	if err != nil {
		t.Fatalf("apply: %v\n%s", err, applyOutput)
	}
	assert.Contains(t, applyOutput, "+ fs__read_text_file", "+ fs__write_file", "+ fs__edit_file")

	var worker *exec.Cmd
	var log bytes.Buffer
	restartWorker := func() {
		if worker != nil {
			_ = worker.Process.Kill() // if the worker has already exited, the test has already failed
			_ = worker.Wait()
			fake.ExpireLeases()
		}
		worker = newCommand("ANTHROPIC_ENVIRONMENT_KEY_FILE="+keyFile, "worker", "--approve-all")
		worker.Stderr = &log
		if err := worker.Start(); err != nil {
			t.Fatal(err)
		}
	}
	restartWorker()
	t.Cleanup(func() {
		_ = worker.Wait() // its context is done
		if t.Failed() {
			t.Log(&log)
		}
	})
	expectResult := func(result fakeclaude.Result, isError bool, text string) {
		t.Helper()
		if !result.Completed || result.IsError != isError || !strings.Contains(result.Text, text) {
			t.Fatalf("got %+v, expected %q", result, text)
		}
	}
	newReadCall := func(path string) fakeclaude.Call {
		return fakeclaude.Call{Name: "fs__read_text_file", Input: encodeJSON(object{"path": path})}
	}
	// Each run of this call appends one "|".
	counterPath := data + "/tally.txt"
	incrementCall := fakeclaude.Call{Name: "fs__edit_file",
		Input: encodeJSON(object{"path": counterPath, "edits": []object{{"oldText": "runs:", "newText": "runs:|"}}})}
	// hangNextPost withholds the response to the next posted result. The returned channel is closed when that request arrives.
	hangNextPost := func(applied bool) <-chan struct{} {
		posted := make(chan struct{})
		fake.Inject(fakeclaude.Fault{Route: routeSendEvents, Hang: true, Applied: applied, Before: func() { close(posted) }})
		return posted
	}

	model := fake.AddSessionDriver(testkit.Context(t), fakeclaude.SessionOptions{Agent: agent})
	expectResult(model.StartCalls(newReadCall(data + "/given.txt"))()[0], false, "from the user")
	expectResult(model.Call("fs__write_file", encodeJSON(object{"path": counterPath, "content": "runs:"})), false, "Successfully wrote")

	t.Log("the server would read either file; the sandbox hides the key")
	expectResult(model.StartCalls(newReadCall(keys + "/README"))()[0], false, "keys live here")
	if result := model.StartCalls(newReadCall(keyFile))()[0]; !result.Completed || strings.Contains(result.Text, fakeclaude.EnvironmentKey) {
		t.Fatalf("reading the key file gave %+v", result)
	}

	t.Log("killed after a call, before the service has its result")
	posted, results := hangNextPost(false), model.StartCalls(incrementCall)
	testkit.Receive(t, posted)
	// The outbox commits in order, so after a later call has run, this result is on disk.
	other := fake.AddSessionDriver(testkit.Context(t), fakeclaude.SessionOptions{})
	expectResult(other.Call("bash", `{"command":"echo later"}`), false, "later")
	fake.Terminate(other.ID)
	restartWorker()
	expectResult(results()[0], false, "+runs:|\n")

	t.Log("killed after the service has stored the result, before the worker has the response")
	hangNextPost(true)
	expectResult(model.StartCalls(incrementCall)()[0], false, "+runs:||\n")
	restartWorker()

	t.Log("killed while the server is in a call, with another waiting behind it")
	pipe := data + "/pipe"
	if err := syscall.Mkfifo(pipe, 0o666); err != nil {
		t.Fatal(err)
	}
	results = model.StartCalls(newReadCall(pipe), incrementCall)
	var writer *os.File
	testkit.WaitUntil(t, "the server to open the pipe", func() bool {
		writer, err = os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil
	})
	defer writer.Close() // while it is open, a repeated read would block forever
	restartWorker()
	callResults := results()
	expectResult(callResults[0], true, "outcome unknown")
	expectResult(callResults[1], false, "+runs:|||\n")

	expectResult(model.StartCalls(newReadCall(counterPath))()[0], false, "runs:|||")
	model.EndTurn()
	if got, _ := os.ReadFile(counterPath); string(got) != "runs:|||" {
		t.Errorf("three calls left %q", got)
	}
	for _, call := range fake.Events(model.ID, "agent.custom_tool_use") {
		if n := fake.ResultCount(model.ID, call["id"].(string)); n != 1 {
			t.Errorf("%v was answered %d times", call, n)
		}
	}
}
