// Package hostkit drives a host.Machine from a test, as a control plane would.
package hostkit

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/proto/mcp"
	"github.com/executord/executord/test/support/testkit"
)

// Args are a tool's arguments.
type Args = map[string]any

// NewDir returns a new world-traversable directory with no symlinks in its path.
func NewDir(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// WriteFile creates the file at path and its parent directories, and returns path. A #! script is made executable.
func WriteFile(t testing.TB, path, content string) string {
	t.Helper()
	mode := os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode)); err != nil {
		t.Fatal(err)
	}
	return path
}

// LoadSettings writes text to a settings file and loads it. Empty text gives the defaults.
func LoadSettings(t testing.TB, text string) *settings.Settings {
	t.Helper()
	if text == "" {
		return settings.Default()
	}
	path := WriteFile(t, filepath.Join(NewDir(t), "executord.yaml"), text)
	parsed, err := settings.Load(path)
	if err := errors.Join(err, os.Chmod(path, 0o600)); err != nil {
		t.Fatal(err)
	}
	return parsed
}

// NewMachine returns a machine that is closed when the test ends. options.Home defaults to a new directory.
func NewMachine(t testing.TB, options host.Options) *host.Machine {
	t.Helper()
	if options.Home == "" {
		options.Home = NewDir(t)
	}
	machine, err := host.New(testkit.Context(t), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(machine.Close)
	return machine
}

// OpenSession opens the session id on machine.
func OpenSession(t testing.TB, machine *host.Machine, id string) *host.Session {
	t.Helper()
	session, err := machine.Open(id, host.SessionOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return session
}

// Client is an MCP client of one server.
type Client struct {
	t      testing.TB
	Server *host.Server
	client *client.Client
}

// StartServer makes entry the session's only server, and returns a client for it.
func StartServer(t testing.TB, session *host.Session, entry host.Entry) *Client {
	return NewClient(t, session.SetServers([]host.Entry{entry})[0])
}

// NewClient returns a client for server, which dials on its first call.
func NewClient(t testing.TB, server *host.Server) *Client {
	c := &Client{t: t, Server: server, client: client.New(client.Options{Dial: server.Dial, StartTimeout: testkit.Timeout})}
	t.Cleanup(c.client.Close)
	return c
}

// TryCall calls tool and returns its text. It returns a result with isError as an error.
func (c *Client) TryCall(tool string, args Args) (string, error) {
	if args == nil {
		args = Args{}
	}
	params, err := json.Marshal(Args{"name": tool, "arguments": args})
	if err != nil {
		return "", err
	}
	raw, err := c.client.Request(testkit.Context(c.t), mcp.MethodCallTool, params, client.RequestOptions{})
	if err != nil {
		return "", err
	}
	var result struct {
		Content []struct{ Text string }
		IsError bool
	}
	if err := json.Unmarshal(raw, &result); err != nil {
		return "", err
	}
	var text strings.Builder
	for _, block := range result.Content {
		text.WriteString(block.Text)
	}
	if result.IsError {
		return "", errors.New(text.String())
	}
	return text.String(), nil
}

// Call is TryCall for a call that must succeed.
func (c *Client) Call(tool string, args Args) string {
	c.t.Helper()
	text, err := c.TryCall(tool, args)
	if err != nil {
		c.t.Fatalf("%s of %s: %v", tool, c.Server.Key(), err)
	}
	return text
}

// FailureReason returns the reason that the server is unavailable, and fails the test if it is available.
func (c *Client) FailureReason() string {
	c.t.Helper()
	_, err := c.client.Connect(testkit.Context(c.t))
	reason := c.Server.Status().Reason
	if err == nil || reason == "" {
		c.t.Fatalf("server %s should be unavailable; connecting gave %v", c.Server.Key(), err)
	}
	return reason
}
