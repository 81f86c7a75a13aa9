// Package builtins tests the built-in tools, processes and terminals through a real executor, sandbox,
// WebSocket and control plane.
package builtins

import (
	"context"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/executord/executord/executor"
	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type options struct {
	machineScope     bool
	sessionTerminals bool
	builtins         []settings.Builtin // nil selects the default
}

type fixture struct {
	testing.TB
	options
	ctx          context.Context
	home         string
	plane        *harnesskit.ControlPlane
	executor     *harness.Executor
	session      *harness.Session
	capabilities proto.Capabilities

	machine *host.Machine
	daemon  *executor.Executor
	runDone chan struct{} // closed when the daemon's Run has returned
	abort   func()
}

func newFixture(t testing.TB, o options) *fixture {
	f := &fixture{TB: t, options: o, ctx: testkit.Context(t), home: filepath.Join(t.TempDir(), "home")}
	f.plane = harnesskit.Start(t, harnesskit.Options{HeartbeatInterval: 200 * time.Millisecond, MachineScope: o.machineScope})
	f.executor = f.plane.Executor()
	f.startDaemon()
	return f
}

// startDaemon starts a daemon on the fixture's home directory, and assigns it the session "s".
func (f *fixture) startDaemon() {
	identity := executor.Identity{
		BaseURL:       f.plane.Server.URL,
		EnvironmentID: harnesskit.EnvironmentID,
		Credential:    secrets.NewValue(harnesskit.Credential),
	}
	if f.machineScope {
		identity.EnvironmentID, identity.MachineID = "", harnesskit.MachineID
	}
	tokens, err := executor.NewTokens(identity, nil)
	assert.NoError(f, err)
	machineSettings := settings.Default()
	machineSettings.SearchPath = []string{"/usr/bin", "/bin"}
	if f.builtins != nil {
		machineSettings.Builtins = f.builtins
	}
	machine, err := host.New(f.ctx, host.Options{Home: f.home, Settings: machineSettings})
	assert.NoError(f, err)
	daemon := executor.New(executor.Config{
		Tokens: tokens, Machine: machine, SessionTerminals: f.sessionTerminals, DrainTimeout: testkit.Timeout,
	})
	ctx, cancel := context.WithCancel(context.Background())
	runDone := make(chan struct{})
	go func() {
		defer close(runDone)
		if err := daemon.Run(ctx); err != nil {
			f.Error(err)
		}
		machine.Close()
	}()
	f.machine, f.daemon, f.runDone, f.abort = machine, daemon, runDone, func() { cancel(); <-runDone }
	f.Cleanup(f.abort)
	testkit.WaitUntil(f, "the daemon to connect", func() bool { return daemon.Status().Connections > 0 })
	if f.session != nil {
		testkit.Receive(f, f.session.Done())
	}
	f.session, err = f.executor.NewSession("s", nil)
	assert.NoError(f, err)
	assert.NoError(f, f.session.Assign(f.ctx, nil))
	registration, _ := f.executor.Registration()
	f.capabilities = registration.Capabilities
}

func (f *fixture) getWorkspacePath(name string) string {
	return filepath.Join(f.home, "workspaces", "s", name)
}

func newBashCall(command string) harness.ToolCall {
	input, _ := json.Marshal(map[string]string{"command": command})
	return harness.ToolCall{Tool: "bash", Input: input}
}

func (f *fixture) runTool(call harness.ToolCall) proto.ToolResultParams {
	f.Helper()
	result, err := f.session.Run(f.ctx, call)
	assert.NoError(f, err)
	return result
}

// joinText returns the text of result's blocks, separated by "|".
func joinText(result proto.ToolResultParams) string {
	var texts []string
	for _, block := range result.Content {
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "|")
}

// expectRPCError sends raw params, and checks that the error has code and that its JSON contains data.
func (f *fixture) expectRPCError(method, params string, code int, data string) {
	f.Helper()
	err := f.executor.Call(f.ctx, method, json.RawMessage(params), nil)
	if encoded, _ := json.Marshal(err); proto.ErrorCode(err) != code || !strings.Contains(string(encoded), data) {
		f.Errorf("%s %.200s: %s, expected %d with %s", method, params, encoded, code, data)
	}
}
