package commands_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestCallPrintsResultAndExitStatus(t *testing.T) {
	f := newFixture(t, "notes: "+secretEnv+" | deferred: true, tools: {crash: {enabled: false}}",
		"broken: args: [-stderr, no database, -exit, '1']")
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{[]string{"mcp__notes__echo", "text=007"}, 0, "007\n", ""},
		{[]string{"mcp__notes__echo", `{"text": "a=b"}`, "--json"}, 0, `{"content":[{"type":"text","text":"a=b"}]}` + "\n", ""},
		{[]string{"mcp__notes__env"}, 0, "LOG=warn\nTOKEN=[redacted:TOKEN]\n", ""},
		{[]string{"mcp__notes__progress", "count=2"}, 0, "done\n", "progress: 1/2\nprogress: 2/2\n"},
		{[]string{"mcp__notes__fail", "text=no such page"}, 1, "no such page\n", "the tool reported an error"},
		{[]string{"mcp__notes__ecoh", "text=x"}, 1, "", "did you mean mcp__notes__echo?"},
		{[]string{"mcp__notes__gress"}, 1, "", "did you mean mcp__notes__progress?"},
		{[]string{"mcp__notes__crash"}, 1, "", "not enabled"},
		{[]string{"mcp__broken__echo"}, 1, "", "no database"},
	} {
		stdout, stderr := f.newConfigCommand("call", c.args...).expectExit(c.status)
		assert.Equal(t, stdout, c.stdout)
		assert.Contains(t, stderr, c.stderr)
		if strings.Contains(stderr, "broken") != strings.Contains(c.args[0], "broken") {
			t.Errorf("%s started a server that it does not need:\n%s", c.args[0], stderr)
		}
	}
	stdout, _ := f.newConfigCommand("call", "--json", "mcp__broken__echo").expectExit(1)
	assert.Contains(t, stdout, `"isError":true`, "mcp_server_unavailable", "no database")
}

func TestBigIntegersStayExact(t *testing.T) {
	f := newFixture(t, "notes:")
	stdout, _ := f.newConfigCommand("call", "mcp__notes__mirror", "count=9007199254740993", "text=1").expectExit(0)
	assert.Contains(t, stdout, `"arguments":{"count":9007199254740993,"text":"1"}`)
	c := f.newConfigCommand("call", "mcp__notes__mirror", "-", "--json")
	c.Stdin = strings.NewReader("{\n\"id\": 123456789012345678901234567890\n}")
	stdout, _ = c.expectExit(0)
	assert.Contains(t, stdout, `"structuredContent":`, `{"id":123456789012345678901234567890}`)
}

func TestServerOutputIsEscapedOnlyOnTerminal(t *testing.T) {
	const text = "\x1b]0;title\a\u009b2J"
	f := newFixture(t, "notes:")
	stdout, _ := f.newConfigCommand("call", "mcp__notes__echo", "text="+text).expectExit(0)
	assert.Equal(t, stdout, text+"\n")
	for _, c := range []*command{
		f.newConfigCommand("call", "mcp__notes__echo", "text="+text),
		f.newConfigCommand("call", "--json", "mcp__notes__echo", "text="+text),
	} {
		c.startOnTerminal()
		_, terminalOutput := c.expectExit(0)
		if strings.ContainsAny(terminalOutput, "\x1b\a\u009b") || !strings.Contains(terminalOutput, "title") {
			t.Errorf("the screen shows %q", terminalOutput)
		}
	}
}

func TestInterruptStopsAllServers(t *testing.T) {
	f := newFixture(t, "notes: args: [-stubborn, DATA]", "slow: args: [-wait-for, DATA/never, DATA]")
	countServers := func() (count int) { // only this test's, identified by its data directory
		lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, path := range lines {
			line, _ := os.ReadFile(path)
			if strings.HasPrefix(string(line), f.expandPlaceholders("FAKE")) && strings.Contains(string(line), f.data) {
				count++
			}
		}
		return count
	}
	for _, c := range []*command{f.newConfigCommand("call", "mcp__notes__hold"), f.newConfigCommand("check", "slow")} {
		terminalInput := c.startOnTerminal()
		testkit.WaitUntil(t, "the server", func() bool { return countServers() > 0 })
		_, _ = io.WriteString(terminalInput, "\x03") // if this fails, expectExit fails
		_, terminalOutput := c.expectExit(1)
		assert.Contains(t, terminalOutput, "interrupted")
		if remaining := countServers(); remaining > 0 {
			t.Errorf("%d servers outlived %q", remaining, c.Args[1:])
		}
	}
}
