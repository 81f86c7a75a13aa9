//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

const (
	settingsFile = "/etc/executord/executord.yaml"
	// readOnlyDir is granted for reading. The service's user owns its file, and its mount is writable.
	readOnlyDir = "/srv/granted"

	// probeScript prints the result of each operation. Its format arguments are two loopback ports.
	probeScript = `
report() { if "${@:2}" 2>>errors; then echo "$1=allowed"; else echo "$1=denied"; fi; }
connect() { (exec 3<>"/dev/tcp/127.0.0.1/$1"); }
report first_port connect %d
report second_port connect %d
exec 4< <(exec node -e 'const s = net.createServer(() => process.exit()).listen(0, "127.0.0.1", () => console.log(String(s.address().port)))')
read -r port <&4
report own_listener connect "$port"
touch file
report chmod_workspace chmod 600 file
report chmod_outside chmod 600 ` + readOnlyDir + `/file
cat errors`
	probeResultFormat = "first_port=%s\nsecond_port=%s\nown_listener=allowed\nchmod_workspace=allowed\nchmod_outside=%s"
)

// scriptRunner starts a service with settingsFile, runs script with its bash tool, and returns the output.
// The service stops when t ends.
type scriptRunner func(t *testing.T, script string) string

func listenOnLoopback(t *testing.T) (port int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

// checkConfinement checks the network and metadata rules of a service that runs as user.
func checkConfinement(t *testing.T, user string, run scriptRunner) {
	firstPort := listenOnLoopback(t)
	script := fmt.Sprintf(probeScript, firstPort, listenOnLoopback(t))
	t.Cleanup(func() { _ = os.Remove(settingsFile) })
	for _, test := range []struct{ name, sandbox, expected string }{
		{"positive control", "mode: off", fmt.Sprintf(probeResultFormat, "allowed", "allowed", "allowed")},
		{"default network", "mode: auto", fmt.Sprintf(probeResultFormat, "denied", "denied", "denied")},
		{"host_ports", fmt.Sprintf("host_ports: [%d]", firstPort), fmt.Sprintf(probeResultFormat, "allowed", "denied", "denied")},
	} {
		t.Run(test.name, func(t *testing.T) {
			hostkit.WriteFile(t, settingsFile, fmt.Sprintf("sandbox: {read: [%s], %s}", readOnlyDir, test.sandbox))
			runScript(t, `chmod 755 "${1%/*}"; chmod 644 "$1"; install -D -o "$2" -m 644 /dev/null "$3/file"`, settingsFile, user, readOnlyDir)
			assert.Contains(t, run(t, script), test.expected)
		})
	}
}

// runInDaemonSession runs script with the bash tool of a new session of p's executor.
func runInDaemonSession(t *testing.T, p *harnesskit.ControlPlane, script string) string {
	session, err := p.Executor().NewSession("probe", nil)
	assert.NoError(t, err)
	assert.NoError(t, session.Assign(testkit.Context(t), nil))
	result, err := session.CallTool(testkit.Context(t), "bash", assert.Must(json.Marshal(map[string]string{"command": "rm -f errors\n" + script})))
	assert.NoError(t, err)
	return fmt.Sprintf("%+v", result)
}

// runInWorkerSession runs script with the bash tool of a new session of service.
func runInWorkerSession(t *testing.T, service *fakeclaude.Service, script string) string {
	input, results := assert.Must(json.Marshal(map[string]string{"command": script})), make(chan fakeclaude.Result, 1)
	service.AddSession(fakeclaude.SessionOptions{Model: func(turn *fakeclaude.Turn) { results <- turn.Call("bash", string(input)) }})
	return testkit.Receive(t, results).Text
}

func expectTier(t *testing.T, command string, expected sandbox.Tier) {
	t.Helper()
	if report := getStatus(t, command).Sandbox; !report.Off && report.Tier != expected {
		t.Fatalf("the sandbox is %+v, expected the tier %s", report, expected)
	}
}

// testUnitConfinement covers the landlock tier too, which a host that restricts user namespaces gets.
func testUnitConfinement(t *testing.T) {
	// Every fake service generates the same ids, which the worker's outbox would take for repeated calls.
	service := startFakeService(t)
	runScript(t, `systemctl stop executord executord-claude; rm -rf /var/lib/executord-claude
		echo "ANTHROPIC_BASE_URL=$1" >>/etc/executord/claude.env`, service.URL)
	for tier, restriction := range map[sandbox.Tier]string{sandbox.TierNamespaces: "", sandbox.TierLandlock: "RestrictNamespaces=yes"} {
		runScript(t, `for unit in executord executord-claude; do
				mkdir -p "/run/systemd/system/$unit.service.d"; printf '[Service]\nReadWritePaths=%s\n%s\n' "$1" "$2" >"$_/test.conf"
			done; systemctl daemon-reload`, readOnlyDir, restriction)
		t.Run("daemon "+string(tier), func(t *testing.T) {
			checkConfinement(t, "executord", func(t *testing.T, script string) string {
				p := connectMachine(t)
				defer runScript(t, "systemctl stop executord")
				expectTier(t, "executord", tier)
				return runInDaemonSession(t, p, script)
			})
		})
		t.Run("worker "+string(tier), func(t *testing.T) {
			checkConfinement(t, "executord-claude", func(t *testing.T, script string) string {
				runScript(t, "systemctl start executord-claude")
				defer runScript(t, "systemctl stop executord-claude")
				expectTier(t, "executord --home /var/lib/executord-claude", tier)
				return runInWorkerSession(t, service, script)
			})
		})
	}
	runScript(t, "rm -r /run/systemd/system/executord*.service.d; systemctl daemon-reload")
}

func testContainerConfinement(t *testing.T, flags string) {
	checkConfinement(t, "1000", func(t *testing.T, script string) string {
		p := startControlPlane(t)
		id := runScript(t, podmanRun+flags+` -d -v /etc/executord:/etc/executord:ro -v "$1:$1" executord:full`, readOnlyDir)
		defer func() {
			t.Log(runScript(t, `podman logs "$1" 2>&1 | grep -v '"level":"info"' || true; podman rm -v -f "$1" >/dev/null`, id))
		}()
		testkit.WaitUntil(t, "the daemon to connect", func() bool { _, isConnected := p.Executor().Registration(); return isConnected })
		expectTier(t, "podman exec "+id+" executord", sandbox.TierLandlock)
		return runInDaemonSession(t, p, script)
	})
}
