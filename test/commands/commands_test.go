// Package commands_test runs check and call through the built binary.
package commands_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

const token = "tok-0123456789abcdef"

// fixture has a project, a state directory and a data directory. In file contents and arguments, FAKE
// expands to the fake server's path and DATA to the data directory.
type fixture struct {
	t                   *testing.T
	root, project, data string
}

func newFixture(t *testing.T, servers ...string) *fixture {
	t.Parallel()
	root := t.TempDir()
	f := &fixture{t: t, root: root, project: filepath.Join(root, "project"), data: filepath.Join(root, "data")}
	config := "mcp:\n"
	for _, server := range servers {
		key, rest, _ := strings.Cut(server, ":")
		transport, policy, _ := strings.Cut(rest, " | ")
		config += fmt.Sprintf("  %s: {connection_origin: environment, transport: {type: stdio, command: FAKE, %s}, %s}\n", key, transport, policy)
	}
	f.writeFile("project/agent.yaml", config)
	f.writeFile("data/note", "the note")
	f.writeFile("settings.yaml", "secrets: {sec_aaaaaaaaaaaaaaaaaaaaaaaaaa: 'env:MY_TOKEN'}")
	return f
}

func (f *fixture) expandPlaceholders(text string) string {
	return strings.NewReplacer("FAKE", testkit.Binary(f.t, "./test/support/fakeserver"), "DATA", f.data).Replace(text)
}

func (f *fixture) writeFile(name, text string) {
	path := filepath.Join(f.root, name)
	assert.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	assert.NoError(f.t, os.WriteFile(path, []byte(f.expandPlaceholders(text)), 0o644))
}

// syncBuffer can be read while a process writes to it.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *syncBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *syncBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type command struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr syncBuffer
	outputReader   sync.WaitGroup
}

func (f *fixture) newCommand(args ...string) *command {
	for i := range args {
		args[i] = f.expandPlaceholders(args[i])
	}
	c := &command{t: f.t, Cmd: exec.CommandContext(testkit.Context(f.t), testkit.Binary(f.t, "./cmd/executord"), args...)}
	c.Dir = f.project
	c.Env = []string{
		"PATH=/usr/bin:/bin", "BMA_HOME=" + f.root + "/home", "EXECUTORD_SETTINGS=" + f.root + "/settings.yaml", "MY_TOKEN=" + token,
	}
	return c
}

// newConfigCommand returns subcommand with --config set to the fixture's config.
func (f *fixture) newConfigCommand(subcommand string, args ...string) *command {
	return f.newCommand(append([]string{subcommand, "--config", "agent.yaml"}, args...)...)
}

func (c *command) start() *command {
	c.Stdout, c.Stderr = &c.stdout, &c.stderr
	assert.NoError(c.t, c.Start())
	return c
}

// startOnTerminal starts the command on a pty, whose output is captured as stderr.
func (c *command) startOnTerminal() (terminalInput io.Writer) {
	terminal, err := pty.Start(c.Cmd)
	assert.NoError(c.t, err)
	c.outputReader.Go(func() {
		defer terminal.Close()
		_, _ = io.Copy(&c.stderr, terminal) // fails with EIO when the command exits
	})
	return terminal
}

func (c *command) waitForStderr(text string) {
	c.t.Helper()
	testkit.WaitUntil(c.t, text, func() bool { return strings.Contains(c.stderr.String(), text) })
}

// expectExit runs the command to completion, and checks its exit status and that it never printed token.
func (c *command) expectExit(status int) (stdout, stderr string) {
	c.t.Helper()
	if c.Process == nil {
		c.start()
	}
	_ = c.Wait() // the exit status is checked below
	c.outputReader.Wait()
	stdout, stderr = c.stdout.String(), c.stderr.String()
	if c.ProcessState.ExitCode() != status || strings.Contains(stdout+stderr, token) {
		c.t.Fatalf("%q: %v, expected %d and no token\nstdout: %s\nstderr: %s", c.Args[1:], c.ProcessState, status, stdout, stderr)
	}
	return stdout, stderr
}
