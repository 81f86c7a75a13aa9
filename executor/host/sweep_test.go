package host_test

import (
	"os"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestReloadedRetentionRemovesAndLogsWorkspace(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	initial := hostkit.LoadSettings(t, "workspaces: {keep: never}")
	assert.Equal(t, initial.Workspaces.Keep, settings.KeepForever)
	m := hostkit.NewMachine(t, host.Options{Settings: initial, Log: zap.New(core)})
	session := hostkit.OpenSession(t, m, "finished")
	path := hostkit.WriteFile(t, session.Workspace()+"/report", "text")
	session.Close()

	shortened := *initial
	shortened.Workspaces.Keep = time.Nanosecond
	assert.NoError(t, m.Reload(&shortened))
	testkit.WaitUntil(t, "the removal's log entry", func() bool {
		return logs.FilterMessage("removed an expired workspace").FilterField(zap.String("session", "finished")).Len() == 1
	})
	_, err := os.Stat(path)
	assert.ErrorIs(t, err, os.ErrNotExist)
}
