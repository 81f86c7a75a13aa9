package daemon

import (
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func TestSandboxFlagAndRestrictionsSurviveReload(t *testing.T) {
	f := newFixture(t)
	f.writeFile("settings.yaml", "limits: {servers_per_session: 3}")
	d := f.startDaemon("--sandbox=off")
	d.waitForLog(`"connected"`)
	f.writeFile("settings.yaml", "")
	d.sendSignal(syscall.SIGHUP)
	d.waitForLog("has no settings left")
	registration, _ := f.executor.Registration()
	assert.Equal(f, registration.Capabilities.MCP.MaxServers, 3)

	f.writeFile("settings.yaml", "sandbox: {mode: auto}")
	d.sendSignal(syscall.SIGHUP)
	d.waitForLog("settings reloaded")
	_, conn := f.startSession()
	f.sendToolCall(conn, "read", f.writeFile("ungranted", "readable without a sandbox"))
	assert.Contains(f, f.readMessage(conn), "readable without a sandbox")
}
