package host_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

// listenOnLoopback returns the port of a listener that is open until the test ends.
func listenOnLoopback(t *testing.T) int {
	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

// newScriptEntry returns a server that runs the bash script prologue, and fails to start if that fails.
func newScriptEntry(t *testing.T, prologue string) host.Entry {
	dir := hostkit.NewDir(t)
	server := installFakeServer(t, dir+"/fakeserver")
	return host.Entry{Key: "a", Command: hostkit.WriteFile(t, dir+"/start", "#!/bin/bash\n"+prologue+" || exit 1\nexec "+server+"\n")}
}

func newConnectingEntry(t *testing.T, port int) host.Entry {
	return newScriptEntry(t, fmt.Sprintf("{ : <>/dev/tcp/127.0.0.1/%d; } 2>&-", port))
}

func formatListing(entry host.Entry, fields string) string {
	return fmt.Sprintf("servers: {a: {command: %q, %s}}\n", entry.Command, fields)
}

func requireGuarantee(t *testing.T, m *host.Machine, guarantee sandbox.Guarantee) {
	t.Helper()
	if !m.Sandbox().Enforces(guarantee) {
		assert.SkipUnlessCI(t, "this machine's sandbox does not enforce %s: %+v", guarantee, m.Sandbox())
	}
}

func TestHintOfADeniedHostPortOpensIt(t *testing.T) {
	port := listenOnLoopback(t)
	entry := newConnectingEntry(t, port)
	m := newMachine(t, "sandbox: {read: [%q]}", os.TempDir())
	requireGuarantee(t, m, sandbox.GuaranteeHostNetwork)
	c := startServer(t, m, entry)
	reason := c.FailureReason()
	assert.Contains(t, reason, fmt.Sprintf("denied its connection to 127.0.0.1:%d", port))
	assert.Equal(t, extractSetting(t, reason), fmt.Sprintf("sandbox: {host_ports: [%d]}", port))
	reloadSettings(t, m, "sandbox: {read: [%q], host_ports: [%d]}", os.TempDir(), port)
	waitForRecovery(t, c)
}

func TestOnlyTheSettingsOpenAProxyOrRegistry(t *testing.T) {
	port := listenOnLoopback(t)
	url, entry := fmt.Sprintf("http://localhost:%d/", port), newConnectingEntry(t, port)
	readGrant := fmt.Sprintf("sandbox: {read: [%q]}\n", os.TempDir())
	t.Setenv("PROXY_URL", fmt.Sprintf("http://user:dummy-password@127.0.0.1:%d", port))
	for _, text := range []string{
		fmt.Sprintf("server_env: {https_proxy: 'localhost:%d'}", port),
		fmt.Sprintf("server_env: {GOPROXY: '%s,direct'}", url),
		formatListing(entry, fmt.Sprintf("env: {npm_config_registry: %q}", url)),
		formatListing(entry, "secret_env: {HTTPS_PROXY: 'env:PROXY_URL'}"),
	} {
		startServer(t, newMachine(t, "%s", readGrant+text), entry).Call("echo", nil)
	}
	m := newMachine(t, "%sserver_env: {NO_PROXY: 'localhost:%d', API_URL: %q}", readGrant, port, url)
	requireGuarantee(t, m, sandbox.GuaranteeHostNetwork)
	entry.Env = map[string]string{"HTTPS_PROXY": url}
	assert.Contains(t, startServer(t, m, entry).FailureReason(), "host_ports")
}

func TestConnectionsAndDenialsAreLoggedWithSessionAndServer(t *testing.T) {
	openPort, closedPort := listenOnLoopback(t), listenOnLoopback(t)
	core, logs := observer.New(zap.InfoLevel)
	m := hostkit.NewMachine(t, host.Options{
		Log: zap.New(core), Settings: hostkit.LoadSettings(t, fmt.Sprintf("sandbox: {read: [%q], host_ports: [%d]}", os.TempDir(), openPort)),
	})
	requireGuarantee(t, m, sandbox.GuaranteeHostNetwork)
	session := hostkit.OpenSession(t, m, "s")
	hostkit.StartServer(t, session, newConnectingEntry(t, openPort)).Call("echo", nil)
	script := fmt.Sprintf("for i in 1 2 3; do (: <>/dev/tcp/127.0.0.1/%d); done", closedPort)
	child := assert.Must(session.Spawner().Spawn(testkit.Context(t), sandbox.Spec{Args: []string{"bash", "-c", script}, Dir: session.Workspace()}))
	child.Exit()
	m.Close()

	counts := map[string]int64{}
	for _, entry := range logs.FilterField(zap.String("protocol", "tcp")).All() {
		fields := entry.ContextMap()
		counts[fmt.Sprintln(entry.Message, fields["session"], fields["server"], fields["target"])] += fields["count"].(int64)
	}
	assert.Equal(t, counts, map[string]int64{
		fmt.Sprintf("connection s a 127.0.0.1:%d\n", openPort): 1, fmt.Sprintf("sandbox denial s <nil> 127.0.0.1:%d\n", closedPort): 3,
	})
	assert.Equal(t, m.SandboxTotals().Denials[sandbox.OperationConnect], 3)
}
