package debug_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/testkit"
)

const secretEnv = `env: {TOKEN: "${SECRET}"}`

func countWorkspaces(p *debugkit.Project) int {
	entries, _ := os.ReadDir(filepath.Join(p.Home, "workspaces"))
	return len(entries)
}

func TestFirstUseCreatesTheEmbeddedMachine(t *testing.T) {
	p := newProject(t, formatServer("notes", ""))
	d := debugkit.Run(t, p.Debug())
	d.Do(http.StatusOK, "GET", "/readyz", "", "Authorization", "")
	id := d.Post("/v1/sessions", "").Text("id")
	assert.Equal(t, countWorkspaces(p), 0)

	d.Call(id, "mcp__notes__append", `{"path":"note","text":"private"}`)
	note := d.Call(id, "mcp__notes__cwd", "{}") + "/note"
	assert.Equal(t, string(assert.Must(os.ReadFile(note))), "private")
	assert.Contains(t, d.Post(sessionPath+"/tool_calls", `{"name":"mcp__notes__read","input":{"path":"`+note+`"}}`), `"isError":true`)
}

func TestTwoProcessesShareAStateDirectory(t *testing.T) {
	p := newProject(t, formatServer("notes", ""))
	first, second := debugkit.Run(t, p.Debug()), debugkit.Run(t, p.Debug())
	assert.Equal(t, first.Call("default", "mcp__notes__cwd", "{}")+"-2", second.Call("default", "mcp__notes__cwd", "{}"))
}

func TestMachineCommand(t *testing.T) {
	p := newProject(t, formatServer("notes", secretEnv))
	p.Env = append(p.Env, "SECRET=the-secret-of-the-test")
	readLog := func() string {
		text, _ := os.ReadFile(filepath.Join(p.Dir, "machines"))
		return string(text)
	}
	d := debugkit.Run(t, p.Debug("--machine-command", `echo up >> machines; `+testkit.Binary(t, "./cmd/executord")+` run --once; echo "down $?" >> machines`))
	id := d.Post("/v1/sessions", "").Text("id")
	assert.Equal(t, readLog(), "")
	assert.Equal(t, d.Call(id, "mcp__notes__env", "{}"), "TOKEN=[redacted:TOKEN]")
	markServer(d, "notes")
	assert.Equal(t, readLog(), "up\nup\n")
	d.Do(http.StatusOK, "DELETE", "/v1/sessions/"+id, "")
	assert.Equal(t, readLog(), "up\nup\ndown 0\n")
	assert.Equal(t, isMarked(d, "notes"), true)
}

func TestMachineCommandFailureIsReportedInNotices(t *testing.T) {
	d := debugkit.Run(t, newProject(t, formatServer("notes", "")).Debug("--machine-command", "echo no such image; exit 125"))
	assert.Contains(t, d.Get(sessionPath+"/tools").Get("notices"), "125", "no such image")
}

func TestExternalMachine(t *testing.T) {
	p := newProject(t, formatServer("notes", secretEnv))
	p.Env = append(p.Env, "SECRET=the-secret-of-the-test", "BMA_ENVIRONMENT_KEY=a-key-that-both-ends-know")
	d := debugkit.Run(t, p.Debug("--machine-external"))
	result := make(chan string, 1)
	go func() {
		defer close(result)
		result <- d.Call("default", "mcp__notes__env", "{}")
	}()

	machine := debugkit.NewProject(t, "")
	machine.Env = append(machine.Env, "BMA_BASE_URL="+d.URL, "BMA_ENVIRONMENT_ID=env_local", "BMA_ENVIRONMENT_KEY=another-key-than-that")
	rejectedCommand := machine.Command("run")
	output, _ := rejectedCommand.CombinedOutput()
	if rejectedCommand.ProcessState.ExitCode() != 3 {
		t.Fatalf("with a wrong key: %v: %s", rejectedCommand.ProcessState, output)
	}
	machine.Env = append(machine.Env, "BMA_ENVIRONMENT_KEY=a-key-that-both-ends-know")
	daemon := machine.Command("run")
	assert.NoError(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	assert.Equal(t, testkit.Receive(t, result), "TOKEN=[redacted:TOKEN]")
	assert.Equal(t, strings.HasPrefix(d.Call("default", "mcp__notes__cwd", "{}"), machine.Home), true)
	assert.Equal(t, countWorkspaces(p), 0)
}
