package gateway_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestChangedCodeIsConfirmedLikeAChangedConfig(t *testing.T) {
	configText := buildConfig("files: args: [DATA]", "db: args: [DATA/plugin.py], env: {DB_PASSWORD: password-12345678}")
	f := newFixture(t, configText, "", gateway.Options{ApproveAll: true})
	first := assert.Must(f.CreateSession("", nil))
	f.sendMarker(first, "db")
	changeCode := func() gateway.ReloadStatus {
		f.callTool(first, "mcp__files__append", `{"path":"DATA/plugin.py","text":"pass\n"}`)
		f.assertCallFails(assert.Must(f.CreateSession("", nil)), "mcp__db__echo", "", "must review the change")
		return f.ReloadStatus()
	}
	staleStatus, status := changeCode(), changeCode()
	assert.Equal(t, status.CodeCount, 1, "code changes")
	assert.Contains(t, strings.Join(status.Changes, "\n"), filepath.Join("data", "plugin.py"))
	if err := f.ConfirmReload(staleStatus.Revision); !errors.Is(err, gateway.ErrStaleReload) {
		t.Fatalf("confirming a stale revision returned %v", err)
	}
	assert.NoError(t, f.ConfirmReload(status.Revision))
	assert.Equal(t, len(f.ReloadStatus().Changes), 0, "changes after the confirmation")
	for _, s := range f.Sessions() {
		testkit.WaitUntil(t, "db starts", func() bool {
			_, isError := f.tryCallTool(s, "mcp__db__echo", "")
			return !isError
		})
	}
}
