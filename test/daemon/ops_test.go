package daemon

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/executor/ops"
	"github.com/executord/executord/mcpbridge"
	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

// newCommand returns an executord command with the daemon's environment.
func (d daemon) newCommand(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(d.ctx, d.cmd.Path, args...)
	cmd.Env = slices.Clone(d.cmd.Env)
	return cmd
}

// runCommand runs cmd, and fails the test unless it exits with code and its output omits the key.
func (f fixture) runCommand(cmd *exec.Cmd, code int) (stdout, stderr string) {
	f.Helper()
	var stdoutBuffer, stderrBuffer bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdoutBuffer, &stderrBuffer
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code || strings.Contains(stdoutBuffer.String()+stderrBuffer.String(), environmentKey) {
		f.Fatalf("%q returned %v, expected status %d and output without the key:\n%s%s", cmd.Args[1:], err, code, &stdoutBuffer, &stderrBuffer)
	}
	return stdoutBuffer.String(), stderrBuffer.String()
}

func (d daemon) runAndCapture(code int, args ...string) string {
	d.Helper()
	stdout, stderr := d.runCommand(d.newCommand(args...), code)
	return stdout + stderr
}

func (d daemon) waitForStatus() (status ops.Status) {
	d.Helper()
	testkit.WaitUntil(d, "status finds the daemon", func() bool {
		var response struct{ Processes []ops.Status }
		text, _ := d.newCommand("status", "--json").Output() // it exits 1 while the daemon is disconnected
		assert.NoError(d, json.Unmarshal(text, &response))
		if len(response.Processes) == 1 {
			status = response.Processes[0]
		}
		return status.Pid != 0
	})
	return status
}

// httpGet returns the status code and body of path at the health address.
func (f fixture) httpGet(address, path string) string {
	response, err := http.Get("http://" + address + path)
	assert.NoError(f, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	assert.NoError(f, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

// reserveClosedPort returns a loopback address that refuses connections until the test ends.
func (f fixture) reserveClosedPort() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(f, err)
	f.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	assert.NoError(f, err)
	f.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

func TestStatusLogsAndMetricsShowServersWithoutSecrets(t *testing.T) {
	const secret, argument = "secret-of-the-server", "argument-of-the-call"
	f := newFixture(t)
	d := f.startDaemon("--health-listen=127.0.0.1:0")
	newServerEntry := func(environmentKey string, args ...string) proto.MCPServer {
		return proto.MCPServer{ServerKey: environmentKey, ConnectionOrigin: proto.OriginEnvironment, Transport: proto.MCPTransport{
			Type: proto.TransportStdio, Command: testkit.Binary(t, "./test/support/fakeserver"), Args: args,
			SecretEnv: map[string]string{"TOKEN": secret},
		}}
	}
	events := make(chan harness.Event, 8)
	session, err := f.executor.NewSession("ses_seen", func(e harness.Event) { events <- e })
	assert.NoError(f, err)
	_, err = f.executor.Wait(f.ctx)
	assert.NoError(f, err)
	failingEntry := newServerEntry("broken", "-exit=7", "-stderr=\x1b[2Jbad token $TOKEN")
	assert.NoError(f, session.Assign(f.ctx, []proto.MCPServer{newServerEntry("quiet"), failingEntry, newServerEntry("flaky")}))
	testkit.Receive(t, events)
	flaky := client.New(client.Options{Dial: session.Dial("flaky"), StartTimeout: testkit.Timeout})
	defer flaky.Close()
	callTool := func(tool, text string) error {
		params := fmt.Appendf(nil, `{"name":%q,"arguments":{"text":%q,"count":9}}`, tool, text)
		_, err := flaky.Request(f.ctx, "tools/call", params, client.RequestOptions{})
		return err
	}
	if callTool("crash", "dying") == nil {
		t.Fatal("the call of the tool crash succeeded")
	}
	assert.NoError(f, callTool("fail", argument))
	assert.NoError(f, callTool("echo", argument))

	status := d.waitForStatus()
	servers := status.Sessions[0].Servers
	if !status.Connection.Connected || status.Pid != d.cmd.Process.Pid || len(servers) != 3 || servers[0].State != mcpbridge.StateFailed ||
		servers[1].State != mcpbridge.StateReady || servers[1].Restarts != 1 {
		t.Errorf("status is %+v", status)
	}
	text, logs := d.runAndCapture(0, "status"), d.runAndCapture(0, "logs", "broken")
	assert.Contains(t, text, "connected for", f.executor.ID(), "session ses_seen", "status 7", "status 9")
	assert.Contains(t, logs, "bad token [redacted:TOKEN]\n")
	assert.Contains(t, d.runAndCapture(0, "logs", "broken", "--json", "--session=ses_seen"), `"session_id":"ses_seen"`, "bad token")
	assert.Contains(t, d.runAndCapture(0, "logs", "quiet"), "has written nothing")
	assert.Contains(t, d.runAndCapture(1, "logs", "absent"), `no open session has a server "absent"`)
	assert.Contains(t, d.runAndCapture(1, "logs", "broken", "--session=other"), `session "other" has no server`)
	assert.Contains(t, d.runAndCapture(2, "logs"), "name one server")

	d.waitForLog(`"tool":"echo"`)
	metrics := f.httpGet(status.Health, "/metrics")
	assert.Contains(t, metrics, "\nexecutord_link_up 1\n", "\nexecutord_sessions 1\n", `executord_servers{state="failed"} 1`+"\n",
		`executord_mcp_calls_total{outcome="ok"} 1`+"\n", `executord_mcp_calls_total{outcome="tool_error"} 1`+"\n",
		"executord_mcp_call_duration_seconds_count 3\n")
	if regexp.MustCompile("ses_seen|flaky|echo").MatchString(metrics) {
		t.Errorf("the metrics name a session, server or tool:\n%s", metrics)
	}

	d.sendSignal(syscall.SIGTERM)
	d.expectExit(0, "")
	assert.Contains(t, strings.Join(d.readAuditLines(), "\n"), "server start ses_seen broken  failed", "server start ses_seen flaky  ok",
		"tool call ses_seen flaky echo ok", "tool call ses_seen flaky fail tool_error")
	for _, output := range []string{text, logs, metrics, d.readLog(), fmt.Sprint(status)} {
		if strings.Contains(output, secret) || strings.Contains(output, argument) {
			t.Errorf("a secret or an argument is in:\n%s", output)
		}
	}
	if strings.Contains(text+logs, "\x1b") {
		t.Errorf("a server's escape sequence reaches the terminal: %q", text+logs)
	}
}

// readAuditLines checks that every log line is JSON, and returns the lines that have an outcome and a duration.
func (d daemon) readAuditLines() (lines []string) {
	for text := range strings.Lines(d.readLog()) {
		var line struct {
			Msg, Tool, Outcome string
			Session, Server    string
			Duration           *float64
		}
		assert.NoError(d, json.Unmarshal([]byte(text), &line))
		if line.Outcome != "" && line.Duration != nil {
			lines = append(lines, strings.Join([]string{line.Msg, line.Session, line.Server, line.Tool, line.Outcome}, " "))
		}
	}
	return lines
}

func TestDisconnectedDaemonIsHealthyAndReportsLastError(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon("--health-listen=127.0.0.1:0", "BMA_BASE_URL=http://"+f.reserveClosedPort())
	testkit.WaitUntil(t, "the first attempt fails", func() bool { return d.waitForStatus().Connection.LastError != "" })
	assert.Contains(t, d.runAndCapture(1, "status"), "disconnected", "check that the server is up")
	health := d.waitForStatus().Health
	assert.Contains(t, f.httpGet(health, "/healthz")+f.httpGet(health, "/readyz"), "200 disconnected\n503 disconnected\n")
	f.startDaemon("--health-listen="+health).expectExit(2, "give a free address")
}

func TestDrainingDaemonIsNotReady(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon("--health-listen=127.0.0.1:0", "--drain-timeout=1h")
	_, conn := f.startSession()
	f.sendToolCall(conn, "hold", "")
	f.sendToolCall(conn, "pid", "")
	f.readMessage(conn)
	health := d.waitForStatus().Health
	assert.Contains(t, f.httpGet(health, "/readyz"), "200 connected")
	d.sendSignal(syscall.SIGTERM)
	d.waitForLog("draining")
	assert.Contains(t, f.httpGet(health, "/healthz")+f.httpGet(health, "/readyz"), "200 draining\n503 draining\n")
	assert.Contains(t, f.httpGet(health, "/metrics"), "\nexecutord_pending_requests 1\n", "\nexecutord_draining 1\n")
}

func TestStaleSocketIsIgnoredAndRemoved(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon()
	home := d.waitForStatus().Home
	d.sendSignal(syscall.SIGKILL)
	d.expectExit(-1, "")
	assert.Contains(t, d.runAndCapture(1, "status"), "no daemon is running", home, "executord run")
	assert.Contains(t, d.runAndCapture(1, "logs", "notes"), "no daemon is running")
	d = f.startDaemon("BMA_HOME=" + home)
	d.waitForStatus()
	d.sendSignal(syscall.SIGTERM)
	d.expectExit(0, "")
	if leftovers, _ := os.ReadDir(filepath.Join(home, "run")); len(leftovers) > 0 {
		t.Errorf("the run directory still contains %v", leftovers)
	}
}

func TestStatusIsDeniedToOtherUsers(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	f := newFixture(t)
	d := f.startDaemon("BMA_HOME=" + hostkit.NewDir(t))
	d.waitForStatus()
	cmd := d.newCommand("status")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	_, stderr := f.runCommand(cmd, 1)
	assert.Contains(t, stderr, "permission denied", "as the daemon's user")
}

// Go's default exit status after SIGABRT is 2, for which the systemd unit does not restart the daemon.
func TestSIGABRTTerminatesBySignal(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon()
	d.waitForStatus()
	d.sendSignal(syscall.SIGABRT)
	d.expectExit(-1, "goroutine")
}

func TestLogsOnATerminalAreText(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon("--idle-exit=1ms")
	d.expectExit(0, `"level":"info"`)
	cmd := d.newCommand("run")
	terminal, err := pty.Start(cmd)
	assert.NoError(f, err)
	defer func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), terminal.Close() }()
	line, err := bufio.NewReader(terminal).ReadString('\n')
	if !regexp.MustCompile(`^\d\d:\d\d:\d\d (INFO|WARN) \w`).MatchString(line) {
		t.Errorf("the first line is %q (%v)", line, err)
	}
}

func TestVersion(t *testing.T) {
	f := newFixture(t)
	for flag, expected := range map[string]string{"--json": `{"version":"0.0.0-dev",`, "--json=false": "executord 0.0.0-dev ("} {
		stdout, _ := f.runCommand(exec.Command(testkit.Binary(t, "./cmd/executord"), "version", flag), 0)
		assert.Contains(t, stdout, expected, runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	}
}
