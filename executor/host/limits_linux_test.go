package host_test

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/tools"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func runToolForText(t *testing.T, session *host.Session, input tools.Input) string {
	var texts []string
	for _, block := range session.Tools().Run(testkit.Context(t), input, tools.Call{}).Content {
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "\n")
}

func TestProcessLimitIsReportedInResultAndLog(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	m := hostkit.NewMachine(t, host.Options{Log: zap.New(core), Settings: hostkit.LoadSettings(t, "limits: {session: {processes: 8}}")})
	session := hostkit.OpenSession(t, m, "own")
	command := "echo kept >file; " + strings.Repeat("sleep 1000 & ", 12)
	assert.Contains(t, runToolForText(t, session, tools.Bash{Command: command + "wait"}),
		"after its session reached limits.session.processes", "(8 processes and threads)", "run fewer at once")
	assert.Equal(t, runToolForText(t, session, tools.Bash{Command: "cat file"}), "kept\n\nexit_code: 0")
	testkit.WaitUntil(t, "the violation is logged", func() bool { return logs.FilterMessage("session limit reached").Len() > 0 })
	assert.Contains(t, runToolForText(t, session, tools.Shell{Command: command + "wait"}), "limits.session.processes", "the shell exited")
}

func TestReloadedLimitEndsServerWithReason(t *testing.T) {
	m := newMachine(t, "")
	client := startServer(t, m, newFakeEntry(t, "fake"))
	client.Call("echo", nil)
	reloadSettings(t, m, "limits: {session: {processes: 1}}")
	testkit.WaitUntil(t, "the outage names the limit", func() bool {
		_, _ = client.TryCall("echo", nil) // an idle machine is not measured
		return strings.Contains(client.Server.Outage().String(), "after its session reached limits.session.processes")
	})
}

func TestFileToolsObeyDiskLimit(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, "limits: {session: {disk: 1MiB}}"), "own")
	content := strings.Repeat("x", 600<<10)
	assert.Contains(t, runToolForText(t, session, tools.Write{Path: "first", Content: &content}), "wrote")
	assert.Contains(t, runToolForText(t, session, tools.Write{Path: "second", Content: &content}), "limits.session.disk (1MiB)")
	assert.Equal(t, pathExists(session.Workspace()+"/second"), false)
	assert.Contains(t, runToolForText(t, session, tools.Write{Path: "first", Content: new("shorter")}), "wrote")
	assert.Contains(t, runToolForText(t, session, tools.Write{Path: "second", Content: &content}), "wrote")
}

func TestStateDiskKeepsReserve(t *testing.T) {
	t.Run("new command", func(t *testing.T) { testDiskReserve(t, "") })
	t.Run("long-running command", func(t *testing.T) { testDiskReserve(t, "sleep 1; ") })
}

func testDiskReserve(t *testing.T, commandPrefix string) {
	home := hostkit.NewDir(t)
	if err := unix.Mount("tmpfs", home, "tmpfs", 0, "size=16m"); err != nil {
		t.Skipf("this test needs the right to mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(home, unix.MNT_DETACH)) })
	m := hostkit.NewMachine(t, host.Options{Home: home + "/state"})
	own, other := hostkit.OpenSession(t, m, "own"), hostkit.OpenSession(t, m, "other")
	runToolForText(t, other, tools.Shell{Command: "state=alive; echo $state >before"})

	// The writer fills the disk faster than it is measured, and ignores ENOSPC.
	assert.Contains(t, runToolForText(t, own, tools.Bash{Command: commandPrefix + "for i in $(seq 200); do head -c 32M /dev/zero >>large; sleep 0.1; done"}),
		"after its session reached the state disk's reserve", "no file was removed")
	assert.Equal(t, runToolForText(t, other, tools.Shell{Command: "echo $state >after && cat after"}), "alive\n")
	assert.Equal(t, assert.Must(os.Stat(own.Workspace()+"/large")).Size() > 12<<20, true)
	assert.Contains(t, runToolForText(t, own, tools.Bash{Command: "rm large && head -c 1M /dev/zero >small"}), "exit_code: 0")
}
