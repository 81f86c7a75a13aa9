package claude_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

type (
	call           = fakeclaude.Call
	result         = fakeclaude.Result
	fault          = fakeclaude.Fault
	sessionDriver  = fakeclaude.SessionDriver
	sessionOptions = fakeclaude.SessionOptions
)

const (
	routePoll         = "GET /v1/environments/{environment_id}/work/poll"
	routeAcknowledge  = "POST /v1/environments/{environment_id}/work/{work_id}/ack"
	routeHeartbeat    = "POST /v1/environments/{environment_id}/work/{work_id}/heartbeat"
	routeStopWork     = "POST /v1/environments/{environment_id}/work/{work_id}/stop"
	routeReadSession  = "GET /v1/sessions/{session_id}"
	routeCreateMemory = "POST /v1/memory_stores/{memory_store_id}/memories"
)

// newWorkerFixture returns a fixture whose config has the stdio server "local", which may write to the directory "data".
func newWorkerFixture(t *testing.T, options fakeclaude.Options) *fixture {
	f := newFixture(t, options)
	f.env = append(f.env, f.Env()...)
	assert.NoError(t, os.Mkdir(f.dir+"/data", 0o777))
	f.writeConfig(object{"local": f.newStdioEntry()})
	return f
}

func (f *fixture) newStdioEntry(args ...string) object {
	return object{"command": testkit.Binary(f.t, "./test/support/fakeserver"), "args": append(args, f.dir+"/data")}
}

func (f *fixture) newWorkerCommand(args ...string) *command {
	c := f.newCommand(append([]string{"worker", "--config", "mcp.json"}, args...)...)
	f.t.Cleanup(func() {
		if f.t.Failed() {
			f.t.Logf("the worker's log:\n%s", &c.stderr)
		}
	})
	return c
}

func (f *fixture) startWorker(args ...string) *command { return f.newWorkerCommand(args...).start() }

func (c *command) sendSignal(signal syscall.Signal) { assert.NoError(c.t, c.Process.Signal(signal)) }

// drain sends SIGTERM to a worker, waits for it to exit, and returns its log.
func (c *command) drain() string {
	c.t.Helper()
	c.sendSignal(syscall.SIGTERM)
	_, log := c.expectExit(0)
	return log
}

func (f *fixture) startSession(options sessionOptions) *sessionDriver {
	return f.AddSessionDriver(testkit.Context(f.t), options)
}

func newBashCall(format string, args ...any) call {
	return call{Name: "bash", Input: encodeJSON(object{"command": fmt.Sprintf(format, args...)})}
}

func runCall(p *sessionDriver, c call) result { return p.StartCalls(c)()[0] }

// newBlockingCall returns a call that appends a line to name.runs in the workspace, and blocks until releaseCall is called.
func newBlockingCall(name string) call {
	return newBashCall(`echo run >> %[1]s.runs; until [ -e %[1]s.go ]; do sleep 0.02; done; echo %[1]s done`, name)
}

func (f *fixture) countRuns(p *sessionDriver, name string) int {
	return strings.Count(f.readFile(filepath.Join("home/workspaces", p.ID, name+".runs")), "\n")
}

func (f *fixture) waitForRun(p *sessionDriver, name string) {
	f.t.Helper()
	testkit.WaitUntil(f.t, name+" to start", func() bool { return f.countRuns(p, name) > 0 })
}

func (f *fixture) releaseCall(p *sessionDriver, name string) {
	f.writeFile(filepath.Join("home/workspaces", p.ID, name+".go"), "")
}

func (f *fixture) getWorkStates(p *sessionDriver) string {
	return strings.Join(collectField(f.Work(p.ID), "state"), " ")
}

func (f *fixture) waitForWorkStates(p *sessionDriver, states string) {
	f.t.Helper()
	f.waitUntil(func() bool { return f.getWorkStates(p) == states })
}

// expectResult checks that r is a result with isError whose text contains substrings, and returns the text.
func expectResult(t testing.TB, r result, isError bool, substrings ...string) string {
	t.Helper()
	if !r.Completed || r.IsError != isError {
		t.Fatalf("answered %t, error %t, expected error %t: %.1000s", r.Completed, r.IsError, isError, r.Text)
	}
	assert.Contains(t, r.Text, substrings...)
	return r.Text
}

func expectOK(t testing.TB, r result, substrings ...string) string {
	t.Helper()
	return expectResult(t, r, false, substrings...)
}

func expectError(t testing.TB, r result, substrings ...string) {
	t.Helper()
	expectResult(t, r, true, substrings...)
}
