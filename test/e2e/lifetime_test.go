//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
	"github.com/executord/executord/test/support/testkit"
)

// startAllChildKinds starts a child of every kind, each with a descendant that calls setsid and ignores SIGTERM.
func (f *fixture) startAllChildKinds(machine bool) {
	script := fmt.Sprintf("setsid fakeserver -stubborn %s </dev/null >/dev/null 2>&1 & fakeserver -stubborn %[1]s; exit", f.marker)
	shell := []string{"sh", "-c", script}
	if machine {
		f.conn.OpenSession("s1")
		fakebma.Call[fakebma.Frame](f.conn, "terminal.open", object{"terminal_id": "t", "kind": "agent", "argv": shell})
	} else {
		f.conn.OpenSession("s1", f.newScriptServer("launched", script))
	}
	fakebma.Call[fakebma.Process](f.conn, "process.start", object{"session_id": "s1", "process_id": "p", "argv": shell})
	f.conn.StartTool("s1", "bash", object{"command": script})
	testkit.WaitUntil(f, "the children", func() bool { return len(testkit.FindProcesses("-stubborn\x00"+f.marker)) == 6 })
}

func TestChildrenExitWithSessionOrDaemon(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"auto", "off"} {
		for name, c := range map[string]struct {
			machine   bool
			terminate func(*fixture)
		}{
			"session.stop":         {false, func(f *fixture) { f.conn.StopSession("s1") }},
			"SIGTERM on a machine": {true, func(f *fixture) { f.daemon.Signal(syscall.SIGTERM); f.assertExitCode(0) }},
			"SIGKILL":              {false, (*fixture).killDaemon},
			"SIGKILL on a machine": {true, (*fixture).killDaemon},
		} {
			t.Run(name+", sandbox "+mode, func(t *testing.T) {
				f := newFixture(t, fakebma.Options{Machine: c.machine})
				f.settings = "sandbox: {mode: " + mode + "}"
				f.startDaemon("--drain-timeout=0s")
				f.conn = f.plane.Accept()
				f.startAllChildKinds(c.machine)
				c.terminate(f)
				assert.Equal(t, len(f.findChildren()), 0, "the count of children")
			})
		}
	}
}

func (f *fixture) killDaemon() {
	f.daemon.Signal(syscall.SIGKILL)
	testkit.WaitUntil(f, "the children to end", func() bool { return len(f.findChildren()) == 0 })
}

func TestServerGetsEOFAndSIGTERMBeforeSIGKILL(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	f.conn.OpenSession("s1", f.newScriptServer("graceful",
		`trap 'echo TERM >> steps' TERM; fakeserver; echo EOF >> steps; while :; do sleep 1 & wait; done`))
	f.plane.Connect("s1", "graceful")
	f.conn.StopSession("s1")
	steps, err := os.ReadFile(f.getWorkspacePath("steps"))
	assert.NoError(f, err)
	assert.Equal(t, string(steps), "EOF\nTERM\n", "the shutdown steps")
	assert.Equal(t, len(f.findChildren()), 0, "the count of children")
}

func TestPID1ReapsOrphansAndPreservesExitStatuses(t *testing.T) {
	f := newFixture(t, fakebma.Options{})
	namespace := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	const mount = "mount -t proc proc /proc"
	probe := exec.Command("sh", "-c", mount)
	probe.SysProcAttr = namespace
	if probe.Run() != nil {
		t.Skip("this user cannot create a PID namespace")
	}
	f.settings = "sandbox: {mode: off}"
	cmd := f.newDaemonCommand()
	// The entry point leaves a process that the daemon did not start, as `exec` into a container does.
	cmd.Path, cmd.SysProcAttr = probe.Path, namespace
	cmd.Args = append([]string{"sh", "-c", mount + `; fakeserver -stubborn foreign-` + "$MARKER & " + `exec "$@"`, "sh"}, cmd.Args...)
	cmd.Env = append(cmd.Env, "MARKER="+f.marker)
	f.daemon = testkit.StartDaemon(t, cmd)
	f.conn = f.plane.Accept()

	var foreignPIDs []int
	testkit.WaitUntil(t, "the foreign process", func() bool {
		foreignPIDs = testkit.FindProcesses("foreign-" + f.marker)
		return len(foreignPIDs) == 1
	})
	assert.Equal(t, f.readProcValue(foreignPIDs[0], "status", "PPid"), f.daemon.Pid, "the parent pid")
	assert.NoError(f, syscall.Kill(foreignPIDs[0], syscall.SIGKILL))
	testkit.WaitUntil(t, "the zombie to be reaped", func() bool {
		_, err := os.Stat(filepath.Join("/proc", strconv.Itoa(foreignPIDs[0])))
		return err != nil
	})
	notes := f.openNotesSession()
	for status := 1; status <= 3; status++ {
		f.assertError(notes.WaitForResponse(notes.StartCall("crash", object{"count": status})), -32008, fmt.Sprint("status ", status))
	}
	f.daemon.Signal(syscall.SIGTERM)
	f.expectMessage("executor.close")
	f.assertExitCode(0)
}
