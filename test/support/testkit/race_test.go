package testkit

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

// errorRecorder is a test that records the messages of Errorf and does not fail.
type errorRecorder struct {
	testing.TB
	messages string
}

func (r *errorRecorder) Errorf(format string, args ...any) {
	r.messages += fmt.Sprintf(format, args...)
}

func TestRaceInKilledSubprocessFailsOnlyConcurrentTests(t *testing.T) {
	if !raceEnabled {
		t.Skip("this test needs go test -race on Linux")
	}
	dir := t.TempDir()
	program := buildProgram(t, dir, "./test/support/testkit/testdata/racy", true)
	var concurrent, later errorRecorder
	t.Run("concurrent", func(t *testing.T) {
		concurrent.TB = t
		checkRacesAtCleanup(&concurrent, dir)
		command := exec.Command(program)
		command.Env = []string{}
		assert.ErrorContains(t, command.Run(), "killed")
	})
	t.Run("later", func(t *testing.T) {
		later.TB = t
		checkRacesAtCleanup(&later, dir)
	})
	assert.Contains(t, concurrent.messages, "WARNING: DATA RACE", "racy/main.go")
	assert.Equal(t, later.messages, "")
}
