package gateway_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestKilledCommandIsAnError(t *testing.T) {
	f := newFixture(t, "mcp: {}\ntools: {bash: {enabled: true, permission: {mode: always_allow}}}\n", "", gateway.Options{})
	s := assert.Must(f.CreateSession("killed", nil))
	f.assertCallFails(s, "bash", `{"command":"kill -9 $$"}`, "SIGKILL")

	succeeded := make(chan bool, 1)
	go func() {
		result, err := s.Call(f.ctx, "bash", []byte(`{"command":"touch started; sleep 1000"}`), gateway.CallOptions{})
		succeeded <- err == nil && !result.IsError
	}()
	testkit.WaitUntil(t, "the command to start", func() bool {
		_, err := os.Stat(filepath.Join(f.home, "workspaces", s.ID(), "started"))
		return err == nil
	})
	s.Close()
	assert.Equal(t, testkit.Receive(t, succeeded), false, "the call succeeded")
}
