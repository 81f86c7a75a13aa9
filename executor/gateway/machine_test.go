package gateway_test

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// writeUnsandboxedSettings returns the path of settings with which `executord run` starts on any machine.
func writeUnsandboxedSettings(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "settings.yaml")
	assert.NoError(t, os.WriteFile(path, []byte("sandbox: {mode: off}"), 0o600))
	return path
}

func TestMachineCommandRunsOncePerSession(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("EXECUTORD_TOKEN", "inherited")
	t.Setenv("BMA_MACHINE_ID", "inherited")
	t.Setenv("EXECUTORD_SETTINGS", writeUnsandboxedSettings(t))
	command := `cd ` + dir + ` && echo "$BMA_ENVIRONMENT_KEY$EXECUTORD_TOKEN" >> keys && ` +
		testkit.Binary(t, "./cmd/executord") + ` run --once --home home && echo exited >> exits`
	readLines := func(name string) []string {
		text, _ := os.ReadFile(filepath.Join(dir, name)) // a missing file has no lines
		return strings.Fields(string(text))
	}
	f := newFixture(t, buildConfig("one:", "two:"), "", gateway.Options{ApproveAll: true, MachineCommand: command})
	first, second := assert.Must(f.CreateSession("", nil)), assert.Must(f.CreateSession("", nil))
	assert.Must(f.CreateSession("unused", nil))
	for _, s := range []*gateway.Session{first, second} {
		assert.Equal(t, len(assert.Must(s.Tools().List(f.ctx)).Notices), 0, "notices")
	}
	if keys := readLines("keys"); len(keys) != 2 || keys[0] == keys[1] || strings.Contains(keys[0], "inherited") {
		t.Fatalf("the command ran with the keys %q", keys)
	}
	first.Close()
	assert.Equal(t, len(readLines("exits")), 1, "exited machines")
	f.sendMarker(second, "two")
}

func TestCallFailsImmediatelyAfterMachineShutsDown(t *testing.T) {
	command := testkit.Binary(t, "./cmd/executord") + " run --once --home " + t.TempDir() + " --settings " + writeUnsandboxedSettings(t)
	f := newFixture(t, buildConfig("notes:"), "", gateway.Options{ApproveAll: true, MachineCommand: command})
	s := assert.Must(f.CreateSession("", nil))
	assert.NoError(t, assert.Must(s.Machine(f.ctx)).Stop(f.ctx, "stopped directly by the test"))
	f.assertCallFails(s, "mcp__notes__echo", "", "start a new session")
}

func TestMachineCommandFailureIsReportedInCallError(t *testing.T) {
	f := newFixture(t, buildConfig("notes:"), "",
		gateway.Options{ApproveAll: true, MachineCommand: `echo "no image for $BMA_ENVIRONMENT_KEY" >&2; exit 125`})
	s := assert.Must(f.CreateSession("", nil))
	f.assertCallFails(s, "mcp__notes__echo", "", "exited with status 125")
	f.assertCallFails(s, "mcp__notes__echo", "", "no image for [redacted:BMA_ENVIRONMENT_KEY]")
	assert.Equal(t, len(filterEvents(s, gateway.EventServerUnavailable)), 1, "outages")
}

func TestExternalMachineMayConnectLateAndRestart(t *testing.T) {
	program := testkit.Binary(t, "./cmd/executord")
	f := newFixture(t, buildConfig("notes:"), "", gateway.Options{ApproveAll: true, ExternalKey: secrets.NewValue("the-key")})
	httpServer := httptest.NewServer(f.Handler())
	defer httpServer.Close()
	startDaemon := func() (stop func()) {
		daemon := exec.CommandContext(f.ctx, program, "run", "--home", f.home, "--settings", writeUnsandboxedSettings(t))
		daemon.Env = []string{"BMA_BASE_URL=" + httpServer.URL, "BMA_ENVIRONMENT_ID=env_local", "BMA_ENVIRONMENT_KEY=the-key"}
		assert.NoError(t, daemon.Start())
		return func() {
			assert.NoError(t, daemon.Process.Signal(syscall.SIGTERM))
			assert.NoError(t, daemon.Wait())
		}
	}
	s := assert.Must(f.CreateSession("", nil))
	pendingCall := startEchoCall(f.ctx, s, "marker-text", gateway.CallOptions{})
	stop := startDaemon()
	assert.Equal(t, testkit.Receive(t, pendingCall), "marker-text", "the first call")
	remoteSession := assert.Must(s.Machine(f.ctx))
	stop()
	testkit.Receive(t, remoteSession.Done())

	defer startDaemon()()
	assert.Equal(t, f.hasMarker(s, "notes"), false, "the same process")
	s.Close()
}
