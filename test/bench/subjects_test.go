// Package bench compares executord with a minimal bridge (./floor) and with other bridges. Run it with `make bench`.
package bench

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

const messageLimit = 16 << 20

// The subjects' names.
const (
	floor        = "floor"
	batchedFloor = "floor, batched"
	websocketd   = "websocketd"
	supergateway = "supergateway"
	perServer    = "executord"
	multiplexed  = "executord, multiplexed"
)

// bridge is a running subject, with a channel to each of its echo servers.
type bridge struct {
	name string
	*measure.Process
	startTime time.Time // just before the process was started
	clients   []*client
}

// subject starts a bridge with serverCount servers. It builds and installs its dependencies before timing starts.
type subject func(b *testing.B, serverCount int) *bridge

var webSocketSubjects = []subject{
	newFloorSubject(floor), newFloorSubject(batchedFloor, "-batched"), startWebsocketd, startSupergateway,
	daemonConfig{name: perServer, socketPerServer: true}.startSubject, daemonConfig{name: multiplexed}.startSubject,
}

func launchBridge(b *testing.B, name string, command *exec.Cmd) *bridge {
	startTime := time.Now()
	return &bridge{name: name, startTime: startTime, Process: measure.Start(b, command)}
}

func (br *bridge) connectClients(b *testing.B, serverCount int, open func(i int) (channel.Conn, error)) *bridge {
	for i := range serverCount {
		conn, err := open(i)
		if err != nil {
			b.Fatalf("%s: %v", br.name, err)
		}
		b.Cleanup(func() { _ = conn.Close() })
		br.clients = append(br.clients, newClient(b, conn))
	}
	return br
}

func buildEchoServer(b *testing.B) string { return testkit.Binary(b, "./test/support/echoserver") }

func newFloorSubject(name string, flags ...string) subject {
	return func(b *testing.B, serverCount int) *bridge {
		conns := make(chan channel.Conn, serverCount)
		plane := httptest.NewServer(http.HandlerFunc(func(call http.ResponseWriter, br *http.Request) {
			if conn, err := channel.AcceptSocket(call, br, messageLimit); err == nil {
				conns <- conn
			}
		}))
		b.Cleanup(plane.Close)
		args := append([]string{"-servers", strconv.Itoa(serverCount)}, flags...)
		return launchBridge(b, name, exec.Command(testkit.Binary(b, "./test/bench/floor"), append(args, plane.URL, buildEchoServer(b))...)).
			connectClients(b, serverCount, func(int) (channel.Conn, error) { return testkit.Receive(b, conns), nil })
	}
}

func startWebsocketd(b *testing.B, serverCount int) *bridge {
	port := findFreePort(b)
	command := exec.Command(testkit.Tool(b, "websocketd"), "--address=127.0.0.1", "--port="+port, "--loglevel=fatal", buildEchoServer(b))
	return launchBridge(b, websocketd, command).connectClients(b, serverCount, dialWithRetry(b, "ws://127.0.0.1:"+port))
}

func startSupergateway(b *testing.B, serverCount int) *bridge {
	port := findFreePort(b)
	command := newNPMCommand(b, "supergateway", "--stdio", "exec "+buildEchoServer(b), "--outputTransport", "ws", "--port", port,
		"--logLevel", "none")
	return launchBridge(b, supergateway, command).connectClients(b, serverCount, dialWithRetry(b, "ws://127.0.0.1:"+port+"/message"))
}

func newNPMCommand(b *testing.B, name string, args ...string) *exec.Cmd {
	return exec.Command(testkit.Tool(b, "node"), append([]string{filepath.Join(testkit.NPM(b), "node_modules", ".bin", name)}, args...)...)
}

func findFreePort(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(b, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// dialWithRetry retries until the subject accepts, because the other bridges do not signal that they are listening.
func dialWithRetry(b *testing.B, url string) func(int) (channel.Conn, error) {
	ctx := testkit.Context(b)
	endpoint := func(context.Context) (string, string, error) { return url, "", nil }
	dialer := channel.NewSocketDialer(channel.DialConfig{Limit: messageLimit, Endpoint: endpoint})
	return func(int) (channel.Conn, error) {
		for ; ; time.Sleep(time.Millisecond) {
			if conn, err := dialer.Open(ctx, channel.Target{}); err == nil || ctx.Err() != nil {
				return conn, err
			}
		}
	}
}

// daemonConfig configures `executord run` with its defaults: sandbox, masking and audit log on.
type daemonConfig struct {
	name            string
	socketPerServer bool
	tls             bool
	machineScope    bool
	extraSecrets    int
	settings        string
}

// start starts the daemon, and returns it with the control plane's Executor for it.
func (d daemonConfig) start(b *testing.B) (*bridge, *harness.Executor) {
	plane := harnesskit.NewUnstarted(b, harnesskit.Options{
		SocketPerServer: d.socketPerServer, MessageLimit: messageLimit, MachineScope: d.machineScope,
	})
	dir := b.TempDir()
	settingsPath := writeFile(b, dir, "settings.yaml", "builtins: [bash, files, process, terminal]\n"+d.settings)
	command := exec.Command(testkit.Binary(b, "./cmd/executord"), "run")
	command.Env = []string{"PATH=/usr/bin:/bin", "BMA_HOME=" + filepath.Join(dir, "home"), "EXECUTORD_SETTINGS=" + settingsPath}
	if d.tls {
		plane.Server.StartTLS()
		certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: plane.Server.Certificate().Raw})
		command.Env = append(command.Env, "SSL_CERT_FILE="+writeFile(b, dir, "ca.pem", string(certificate)))
	} else {
		plane.Server.Start()
	}
	command.Env = append(command.Env, plane.Env()...)
	buildEchoServer(b) // build before timing starts
	return launchBridge(b, d.name, command), plane.Executor()
}

// startSubject assigns one session per server.
func (d daemonConfig) startSubject(b *testing.B, serverCount int) *bridge {
	br, executor := d.start(b)
	if _, err := executor.Wait(testkit.Context(b)); err != nil {
		b.Fatal(err)
	}
	return br.connectClients(b, serverCount, func(i int) (channel.Conn, error) {
		return d.assignSession(b, executor, fmt.Sprint("s", i)).Dial("echo")(testkit.Context(b))
	})
}

func (d daemonConfig) assignSession(b *testing.B, executor *harness.Executor, id string) *harness.Session {
	secretEnv := map[string]string{}
	for i := range 1 + d.extraSecrets {
		secretEnv[fmt.Sprint("TOKEN_", i)] = "ghp_" + rand.Text() + rand.Text()[:10]
	}
	session, err := executor.NewSession(id, func(e harness.Event) { b.Errorf("%+v", e) })
	if err == nil {
		err = session.Assign(testkit.Context(b), []proto.MCPServer{{ServerKey: "echo", ConnectionOrigin: "environment",
			Transport: proto.MCPTransport{Type: "stdio", Command: buildEchoServer(b), SecretEnv: secretEnv}}})
	}
	assert.NoError(b, err)
	return session
}

func writeFile(b *testing.B, dir, name, content string) string {
	path := filepath.Join(dir, name)
	assert.NoError(b, os.WriteFile(path, []byte(content), 0o600))
	return path
}
