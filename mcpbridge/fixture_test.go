package mcpbridge

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = `s3cr3t/"value"+0123456789`

// fixture is a running Server with a real fakeserver process, whose TOKEN variable is secret.
type fixture struct {
	*Server
	t           *testing.T
	health      chan Health
	calls       chan CallRecord
	launchCount atomic.Int32
	stop        func()
}

func newFixture(t *testing.T, config Config, args ...string) *fixture {
	t.Parallel()
	f := &fixture{t: t, health: make(chan Health, 64), calls: make(chan CallRecord, 4*MaxPending)}
	config.Key, config.Redactor = "fake", secrets.NewRedactor()
	config.Redactor.Add("TOKEN", secrets.NewValue(secret))
	config.OnHealth = func(h Health) { f.health <- h }
	config.OnCall = func(c CallRecord) { f.calls <- c }
	if config.Launch == nil {
		config.Launch = f.newLaunch(args...)
	}
	f.Server = New(config)
	ctx, cancel := context.WithCancel(context.Background())
	go f.Run(ctx)
	f.stop = func() { cancel(); testkit.Receive(t, f.done) }
	t.Cleanup(f.stop)
	return f
}

func (f *fixture) newLaunch(args ...string) Launch {
	program := testkit.Binary(f.t, "./test/support/fakeserver")
	box, err := sandbox.New(f.t.Context(), sandbox.Options{Off: true})
	if err != nil {
		f.t.Fatal(err)
	}
	return func(ctx context.Context, stderr io.Writer) (Child, error) {
		f.launchCount.Add(1)
		spec := sandbox.Spec{Path: program, Args: append([]string{program}, args...), Env: []string{"TOKEN=" + secret}, Dir: "/"}
		return Spawn(ctx, box, spec, stderr, f.config.Limit)
	}
}

func (f *fixture) expectHealth(available bool, substrings ...string) Health {
	f.t.Helper()
	h := testkit.Receive(f.t, f.health)
	if h.Available != available || h.Key != "fake" {
		f.t.Fatalf("health is %+v, expected available=%v", h, available)
	}
	assert.Contains(f.t, h.Outage.String(), substrings...)
	return h
}

func (f *fixture) isHandshaking() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.process != nil && f.process.handshaking
}

func (f *fixture) expectNoOutage() {
	f.t.Helper()
	if len(f.health) > 0 {
		f.t.Fatalf("reported %+v", <-f.health)
	}
}

// markerFile is the path of a file whose existence controls the fakeserver.
type markerFile string

func newMarkerFile(t *testing.T) markerFile { return markerFile(filepath.Join(t.TempDir(), "marker")) }

func (m markerFile) setExists(t *testing.T, exists bool) {
	t.Helper()
	err := os.RemoveAll(string(m))
	if exists {
		err = os.WriteFile(string(m), nil, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// caller is the control plane's end of one channel.
type caller struct {
	t        *testing.T
	conn     channel.Conn
	serveErr chan error
}

type receivedMessage struct {
	raw    string
	ID     json.RawMessage
	Method string
	Result struct{ Content []struct{ Text string } }
	Error  struct {
		Code    int
		Message string
	}
}

func (f *fixture) connect() *caller {
	clientConn, bridgeConn := channel.Pipe(f.config.Limit)
	c := &caller{t: f.t, conn: clientConn, serveErr: make(chan error, 1)}
	context.AfterFunc(testkit.Context(f.t), func() { _ = clientConn.Close() })
	go func() { c.serveErr <- f.Serve(context.Background(), bridgeConn) }()
	return c
}

func (c *caller) send(format string, args ...any) *caller {
	c.t.Helper()
	if err := channel.Send(c.conn, fmt.Appendf(nil, format, args...)); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c *caller) sendRequest(id any, method string) *caller {
	c.t.Helper()
	return c.send(`{"jsonrpc":"2.0","id":%v,"method":%q,"params":{"from":"the caller"}}`, id, method)
}

func (c *caller) callTool(id any, tool, arguments string) *caller {
	c.t.Helper()
	return c.send(`{"jsonrpc":"2.0","id":%v,"method":"tools/call","params":{"name":%q,"arguments":{%s}}}`, id, tool, arguments)
}

// printLine makes the server print line on its stdout.
func (c *caller) printLine(id any, line string) *caller {
	c.t.Helper()
	quoted, _ := json.Marshal(line)
	return c.callTool(id, "stdout", `"text":`+string(quoted))
}

func (c *caller) cancelRequest(id any) *caller {
	c.t.Helper()
	return c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%v}}`, id)
}

func (c *caller) readMessage() receivedMessage {
	c.t.Helper()
	msg, err := c.conn.Read(nil)
	if err != nil {
		c.t.Fatalf("the channel ended: %v", err)
	}
	received := receivedMessage{raw: string(msg)}
	if msg[0] != '[' {
		if err := json.Unmarshal(msg, &received); err != nil {
			c.t.Fatalf("%v in %s", err, msg)
		}
	}
	return received
}

// expectResult requires the next message to be the result for id, and returns its text.
func (c *caller) expectResult(id any) string {
	c.t.Helper()
	received := c.readMessage()
	if string(received.ID) != fmt.Sprint(id) || received.Error.Code != 0 || received.Method != "" {
		c.t.Fatalf("got %.2000s, expected the result for %v", received.raw, id)
	}
	if len(received.Result.Content) == 0 {
		return received.raw
	}
	return received.Result.Content[0].Text
}

// expectError requires the next message to be an error for id, and returns its message.
func (c *caller) expectError(id any, code int, substrings ...string) string {
	c.t.Helper()
	received := c.readMessage()
	if string(received.ID) != fmt.Sprint(id) || received.Error.Code != code {
		c.t.Fatalf("got %.2000s, expected error %d for %v", received.raw, code, id)
	}
	assert.Contains(c.t, received.Error.Message, substrings...)
	return received.Error.Message
}

func (c *caller) performHandshake() *caller {
	c.t.Helper()
	assert.Contains(c.t, c.sendRequest(0, "initialize").expectResult(0), "fakeserver")
	return c.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
}

// disconnect closes the channel and waits for Serve to return.
func (c *caller) disconnect() {
	_ = c.conn.Close()
	_ = testkit.Receive(c.t, c.serveErr)
}
