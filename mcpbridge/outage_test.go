package mcpbridge

import (
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
)

func TestOutageString(t *testing.T) {
	exitStatus1 := Exit{Process: sandbox.Exit{Code: 1}}
	for expected, outage := range map[string]Outage{
		"":                {},
		"no such command": NewLaunchOutage("no such command"),
		"exited with status 1 before initialize was answered, on a restart; stderr: e; stdout that is not JSON-RPC: o; fix: h": {
			Phase: PhaseStart, Cause: CauseExit, Exit: exitStatus1, Restart: true, Stderr: "e", Stdout: "o", Hint: "h",
		},
		"exited with status 1 during its start, after answering with error 1: x; fix: h": {
			Phase: PhaseStart, Cause: CauseExit, Exit: exitStatus1, Detail: "error 1: x", Hint: "h",
		},
		"gave no successful answer within 1s of its first request, only error 1: x; fix: h": {
			Phase: PhaseStart, Cause: CauseStartTimeout, Timeout: time.Second, Detail: "error 1: x", Hint: "h",
		},
		"answered initialize with error 1: x; fix: h": {Phase: PhaseStart, Cause: CauseHandshakeRejected, Detail: "error 1: x", Hint: "h"},
		"stopped reading its stdin; fix: h":           {Phase: PhaseStart, Cause: CauseStdinUnwritable, Detail: "error 1: x", Hint: "h"},
		"killed by signal SIGKILL while running; fix: h": {
			Phase: PhaseRunning, Cause: CauseExit, Exit: Exit{Process: sandbox.Exit{Code: -1, Signal: syscall.SIGKILL}}, Hint: "h",
		},
		"lost its connection (EOF) while running; fix: h": {
			Phase: PhaseRunning, Cause: CauseExit, Exit: Exit{Disconnected: true, ConnectionError: "EOF"}, Hint: "h",
		},
	} {
		assert.Equal(t, outage.String(), expected)
	}
}

func TestHealthAndStatusReportTheMaskedOutage(t *testing.T) {
	f := newFixture(t, Config{}, "-banner", "usage", "-stderr", "bad key $TOKEN", "-exit", "0")
	health := f.expectHealth(false)
	assert.Equal(t, health.Outage, Outage{
		Phase: PhaseStart, Cause: CauseExit, Stderr: "bad key [redacted:TOKEN]", Stdout: "usage",
		Hint: "check the arguments: the command must serve MCP on stdio until its stdin closes",
	})
	assert.Equal(t, f.Status().Outage, health.Outage)
}
