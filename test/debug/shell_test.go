package debug_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
)

func TestShellJoinsARunningSession(t *testing.T) {
	p := newProject(t, formatServer("notes", ""))
	d := debugkit.Run(t, p.Debug())
	d.Call("default", "mcp__notes__append", `{"path":"note","text":"from the server"}`)
	p.Env = append(p.Env, "EXECUTORD_TOKEN="+d.Token)
	joinArgs := []string{"debug", "shell", "--listen", strings.TrimPrefix(d.URL, "http://")}

	shell := p.Command(joinArgs...)
	terminal := assert.Must(pty.StartWithSize(shell, &pty.Winsize{Rows: 31, Cols: 97}))
	defer terminal.Close()
	assert.Must(io.WriteString(terminal, `echo "$(cat note), $(stty size), token [$EXECUTORD_TOKEN]"`+"\n"))
	waitForText(t, terminal, "from the server, 31 97, token []")
	assert.NoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 20, Cols: 60}))
	assert.Must(io.WriteString(terminal, `until [ "$(stty size)" = "20 60" ]; do sleep 0.05; done; exit 7`+"\n"))
	_, _ = io.Copy(io.Discard, terminal) // reading a closed pty returns an error
	_ = shell.Wait()
	assert.Equal(t, shell.ProcessState.ExitCode(), 7)

	output, _ := p.Command(append(joinArgs, "--session", "other")...).CombinedOutput()
	assert.Contains(t, string(output), `no session "other"`)

	interruptedShell := p.Command(append(joinArgs, "--", "sh", "-c", "echo started; sleep 1000")...)
	terminalOutput := assert.Must(interruptedShell.StdoutPipe())
	assert.NoError(t, interruptedShell.Start())
	waitForText(t, terminalOutput, "started")
	d.Do(http.StatusOK, "DELETE", sessionPath, "")
	_ = interruptedShell.Wait()
	assert.Equal(t, interruptedShell.ProcessState.Success(), false)
}

func TestStandaloneShellIsSandboxed(t *testing.T) {
	p := newProject(t, formatServer("notes", ""))
	output := assert.Must(p.Command("debug", "shell", "--config", p.Config, "--", "sh", "-c", `pwd; cat "$0" 2>/dev/null || echo hidden`, p.Config).Output())
	assert.Equal(t, string(output), p.Home+"/workspaces/default\r\nhidden\r\n")
}
