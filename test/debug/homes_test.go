package debug_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/hostkit"
)

// homeConfig has three servers whose working directory is their home.
const homeConfig = `{"mcpServers": {
	"plain":   {"command": "sh", "args": ["-c", "cd; exec $0", "FAKE"]},
	"shared":  {"command": "sh", "args": ["-c", "cd; exec $0", "FAKE"], "executord": {"home": "shared"}},
	"private": {"command": "sh", "args": ["-c", "cd; exec $0", "FAKE"], "executord": {"home": "session"}}}}`

// newSiblingProject returns another project with config, which uses p's state directory.
func newSiblingProject(t *testing.T, p *debugkit.Project, config string) *debugkit.Project {
	sibling := *p
	sibling.Dir = hostkit.NewDir(t)
	sibling.Config = filepath.Join(sibling.Dir, "agent.yaml")
	sibling.Write(config)
	return &sibling
}

func TestServerHomeIsSharedOnlyAsConfigured(t *testing.T) {
	t.Parallel()
	p := debugkit.NewProject(t, homeConfig)
	// appendMarker appends marker to a file in each server's home, and returns the files' contents.
	appendMarker := func(d *debugkit.Process, session, marker string) (contents []string) {
		for _, key := range []string{"plain", "shared", "private"} {
			d.Call(session, "mcp__"+key+"__append", `{"path":"file","text":"`+marker+`"}`)
			contents = append(contents, d.Call(session, "mcp__"+key+"__read", `{"path":"file"}`))
		}
		return contents
	}
	for _, key := range []string{"plain", "shared", "private"} {
		assert.Must(p.Command("call", "--config", p.Config, "mcp__"+key+"__append", "path=file", "text=a").Output())
	}
	d := debugkit.Run(t, p.Debug("--approve-all"))
	assert.Equal(t, appendMarker(d, "default", "b"), []string{"ab", "ab", "b"}, "the default session, after call")
	assert.Equal(t, appendMarker(d, d.Post("/v1/sessions", "").Text("id"), "c"), []string{"c", "abc", "c"}, "another session")
	sibling := debugkit.Run(t, newSiblingProject(t, p, homeConfig).Debug("--approve-all"))
	assert.Equal(t, appendMarker(sibling, "default", "d"), []string{"d", "abcd", "d"}, "another project")

	report := string(assert.Must(p.Command("check", "--config", p.Config).Output()))
	assert.Equal(t, strings.Count(report, "home: shared"), 1, report)
}

func TestDefaultWorkspaceIsPerConfig(t *testing.T) {
	config := formatServer("notes", "")
	first := newProject(t, config)
	second := newSiblingProject(t, first, "mcp:\n"+config)
	appendMarker := func(p *debugkit.Project, marker string) string {
		command := p.Debug()
		d := debugkit.Run(t, command)
		d.Call("default", "mcp__notes__append", `{"path":"file","text":"`+marker+`"}`)
		content := d.Call("default", "mcp__notes__read", `{"path":"file"}`)
		assert.NoError(t, command.Process.Signal(syscall.SIGTERM))
		assert.Equal(t, d.ExitCode(), 0, "exit code")
		return content
	}
	hostkit.WriteFile(t, filepath.Join(first.Home, "workspaces", "default", "file"), "released ")
	assert.Equal(t, appendMarker(first, "a"), "released a")
	assert.Equal(t, appendMarker(second, "b"), "b")
	assert.Equal(t, appendMarker(first, "c"), "released ac")
	assert.Equal(t, appendMarker(second, "d"), "bd")
}
