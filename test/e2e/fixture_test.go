//go:build linux

// Package e2e runs the real `executord run`, with its sandbox on, against the independent control
// plane of test/support/fakebma. It imports no product package.
package e2e

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
	"github.com/executord/executord/test/support/testkit"
)

type object = fakebma.Object

func TestMain(m *testing.M) {
	// These tests mostly wait for backoff timers, so they can run in parallel on few cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// fixture is the control plane and the daemon of one test.
type fixture struct {
	*testing.T
	plane    *fakebma.ControlPlane
	home     string
	marker   string // a random string in the command line of each child
	settings string
	daemon   *testkit.Daemon
	conn     *fakebma.Conn
}

func newFixture(t *testing.T, options fakebma.Options) *fixture {
	t.Parallel()
	testkit.Binary(t, "./cmd/executord") // build before any timer starts
	testkit.Binary(t, "./test/support/fakeserver")
	return &fixture{T: t, plane: fakebma.Start(t, options), home: t.TempDir(), marker: rand.Text()}
}

// newConnectedFixture returns a fixture whose daemon has registered.
func newConnectedFixture(t *testing.T, options fakebma.Options, flagsAndEnv ...string) *fixture {
	f := newFixture(t, options)
	f.startDaemon(flagsAndEnv...)
	f.conn = f.plane.Accept()
	return f
}

// runInBothChannelModes runs test once with a socket per server, and once multiplexed.
func runInBothChannelModes(t *testing.T, test func(*testing.T, fakebma.Options)) {
	t.Parallel()
	t.Run("sockets", func(t *testing.T) { test(t, fakebma.Options{}) })
	t.Run("multiplexed", func(t *testing.T) { test(t, fakebma.Options{Mux: true}) })
}

func (f *fixture) newDaemonCommand(flagsAndEnv ...string) *exec.Cmd {
	path := "PATH=/usr/bin:/bin:" + filepath.Dir(testkit.Binary(f, "./test/support/fakeserver"))
	return testkit.DaemonCommand(f, f.settings, slices.Concat(f.plane.Env(), []string{path, "BMA_HOME=" + f.home}, flagsAndEnv)...)
}

func (f *fixture) startDaemon(flagsAndEnv ...string) {
	f.daemon = testkit.StartDaemon(f, f.newDaemonCommand(flagsAndEnv...))
}

func (f *fixture) assertExitCode(code int) {
	f.Helper()
	assert.Equal(f, f.daemon.Wait(), code, "the exit code")
}

func (f *fixture) newFakeServer(key string, args ...string) fakebma.Server {
	return fakebma.Server{Key: key, Command: testkit.Binary(f, "./test/support/fakeserver"), Args: append(args, f.marker)}
}

// newScriptServer returns a server that runs a shell script. "fakeserver" is on its PATH, and $0 is the marker.
func (f *fixture) newScriptServer(key, text string) fakebma.Server {
	return fakebma.Server{Key: key, Command: "sh", Args: []string{"-c", text, f.marker}}
}

// openNotesSession opens the session s1 with the server "notes", and makes a call that assertSameProcess looks for.
func (f *fixture) openNotesSession(others ...fakebma.Server) *fakebma.Channel {
	f.Helper()
	f.conn.OpenSession("s1", append(others, f.newFakeServer("notes"))...)
	notes := f.plane.Connect("s1", "notes")
	notes.Call("echo", object{"text": "was here"})
	return notes
}

// assertSameProcess checks that notes is served by the process that openNotesSession started.
func (f *fixture) assertSameProcess(notes *fakebma.Channel) {
	f.Helper()
	assert.Contains(f, notes.Call("received", nil), "was here")
}

func (f *fixture) findChildren() []int { return testkit.FindProcesses(f.marker) }

func (f *fixture) getWorkspacePath(name string) string {
	return filepath.Join(f.home, "workspaces", "s1", name)
}

// createWorkspaceFile creates an empty file in the workspace of s1, for a child that waits for it.
func (f *fixture) createWorkspaceFile(name string) {
	f.Helper()
	assert.NoError(f, os.WriteFile(f.getWorkspacePath(name), nil, 0o644))
}

func (f *fixture) expectMessage(method string) fakebma.Params {
	f.Helper()
	return fakebma.Expect[fakebma.Params](f.plane, method)
}

// expectResult waits for the next tool.result, which must be for callID.
func (f *fixture) expectResult(call string) fakebma.ToolResult {
	f.Helper()
	result := fakebma.Expect[fakebma.ToolResult](f.plane, "tool.result")
	assert.Equal(f, result.ToolCallID, call, "the result's call")
	return result
}

// expectResume waits for the next connection, which must resume the previous one with exactly these sessions.
func (f *fixture) expectResume(sessions ...string) {
	f.Helper()
	last := f.conn.ID
	f.conn = f.plane.Accept()
	if resume := f.conn.Register.Resume; resume == nil || resume.LastConnectionID != last || !slices.Equal(resume.ActiveSessions, sessions) {
		f.Fatalf("resumed %+v, expected %s with %q", resume, last, sessions)
	}
}

// assertError checks that response is an error with code, and that its message contains every substring.
func (f *fixture) assertError(response fakebma.Message, code int, substrings ...string) {
	f.Helper()
	if response.Error == nil || response.Error.Code != code {
		f.Fatalf("expected error %d, got %.500s", code, response.Text)
	}
	assert.Contains(f, response.Error.Message, substrings...)
}

// readProcValue returns the numeric field name of /proc/pid/file, such as VmHWM in status.
func (f *fixture) readProcValue(pid int, file, name string) int {
	f.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	assert.NoError(f, err)
	value, err := strconv.Atoi(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(text)[1]))
	assert.NoError(f, err)
	return value
}
