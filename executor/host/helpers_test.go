package host_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type args = hostkit.Args

func buildFakeServer(t *testing.T) string { return testkit.Binary(t, "./test/support/fakeserver") }

func newFakeEntry(t *testing.T, key string, flags ...string) host.Entry {
	return host.Entry{Key: key, Command: buildFakeServer(t), Args: flags}
}

func newSecretEnv(name, value string) map[string]secrets.Value {
	return map[string]secrets.Value{name: secrets.NewValue(value)}
}

// newMachine returns a machine whose settings are format applied to values.
func newMachine(t *testing.T, format string, values ...any) *host.Machine {
	t.Helper()
	return hostkit.NewMachine(t, host.Options{Settings: hostkit.LoadSettings(t, fmt.Sprintf(format, values...))})
}

func reloadSettings(t *testing.T, m *host.Machine, format string, values ...any) {
	t.Helper()
	assert.NoError(t, m.Reload(hostkit.LoadSettings(t, fmt.Sprintf(format, values...))))
}

// startServer starts entry in a new session.
func startServer(t *testing.T, m *host.Machine, entry host.Entry) *hostkit.Client {
	t.Helper()
	return hostkit.StartServer(t, hostkit.OpenSession(t, m, fmt.Sprint("s", len(m.Status()))), entry)
}

func getEnvironment(c *hostkit.Client) map[string]string {
	env := map[string]string{}
	for line := range strings.Lines(c.Call("env", nil)) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		env[name] = value
	}
	return env
}

// getPid waits for the server to respond, and returns its process id.
func getPid(c *hostkit.Client) int {
	c.Call("echo", nil)
	return c.Server.Status().Pid
}

func isAlive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// installFakeServer copies the fake server to path.
func installFakeServer(t *testing.T, path string) string {
	t.Helper()
	program, err := os.ReadFile(buildFakeServer(t))
	assert.NoError(t, err)
	// A fork while the file is open for writing would make its exec fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	assert.NoError(t, os.Chmod(hostkit.WriteFile(t, path, string(program)), 0o755))
	return path
}

// startBlockedCall starts a call that is pending until release is called. release returns its result.
func startBlockedCall(t *testing.T, c *hostkit.Client, workspace string) (release func() string) {
	t.Helper()
	c.Call("echo", nil)
	response := make(chan string, 1)
	go func() {
		text, err := c.TryCall("wait", args{"path": workspace + "/go-on"})
		response <- fmt.Sprint(text, err)
	}()
	testkit.WaitUntil(t, "the call is pending", func() bool { return strings.Contains(c.Call("received", nil), "go-on") })
	return func() string {
		hostkit.WriteFile(t, workspace+"/go-on", "")
		return testkit.Receive(t, response)
	}
}

func requireSandbox(t *testing.T, m *host.Machine) {
	t.Helper()
	if !m.Sandbox().Enforces("grants") {
		assert.SkipUnlessCI(t, "this machine's sandbox cannot deny file access: %+v", m.Sandbox())
	}
}

// extractSetting returns the last backquoted text in reason, which is the suggested setting.
func extractSetting(t *testing.T, reason string) string {
	t.Helper()
	parts := strings.Split(reason, "`")
	if len(parts) < 3 {
		t.Fatalf("no setting is printed in: %s", reason)
	}
	return parts[len(parts)-2]
}

// waitForRecovery waits through the restart backoff of a server whose failure cause has been removed.
func waitForRecovery(t *testing.T, c *hostkit.Client) {
	t.Helper()
	testkit.WaitUntil(t, "the server recovers", func() bool {
		_, err := c.TryCall("echo", nil)
		return err == nil
	})
}
