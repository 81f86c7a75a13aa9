//go:build real

package debug_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestViAndTopUnderTmux(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "vi")
	testkit.Tool(t, "top")
	p := debugkit.NewProject(t, "mcp: {notes: {connection_origin: environment, transport: {type: stdio, command: FAKE}}}")
	shell := strings.Join(p.Command("debug", "shell", "--config", p.Config).Args, " ")
	socket := filepath.Join(t.TempDir(), "s")
	runTmux := func(args ...string) string {
		command := exec.Command(testkit.Tool(t, "tmux"), append([]string{"-u", "-f", os.DevNull, "-S", socket}, args...)...)
		command.Env = p.Env
		return string(runCommand(t, command))
	}
	// The outer shell then prints the exit status, and whether the terminal mode was restored.
	runTmux("new-session", "-d", "-x", "100", "-y", "30", `mode=$(stty -g); `+shell+`; echo "left with $?"; [ "$mode" = "$(stty -g)" ] && echo restored; cat`)
	var screen string
	t.Cleanup(func() {
		runTmux("kill-server")
		if t.Failed() {
			t.Logf("the last screen:\n%s", screen)
		}
	})
	sendKeys := func(keys ...string) { runTmux(append([]string{"send-keys"}, keys...)...) }
	waitForText := func(text string) {
		t.Helper()
		testkit.WaitUntil(t, text, func() bool {
			screen = runTmux("capture-pane", "-p")
			return strings.Contains(screen, text)
		})
	}

	waitForText("/default")
	sendKeys("vi note", "Enter")
	waitForText(strings.Repeat("~\n", 28))
	sendKeys("iwritten in vi", "Escape")
	waitForText("written in vi")
	runTmux("resize-window", "-x", "80", "-y", "40")
	waitForText(strings.Repeat("~\n", 38))
	sendKeys(":wq", "Enter")
	waitForText("/default")
	if text := string(assert.Must(os.ReadFile(filepath.Join(p.Home, "workspaces", "default", "note")))); text != "written in vi\n" {
		t.Fatalf("vi saved %q", text)
	}

	sendKeys("top", "Enter")
	waitForText("COMMAND")
	waitForText(" top\n")
	sendKeys("C-c")
	waitForText("/default")
	sendKeys("exit 5", "Enter")
	waitForText("left with 5\nrestored")
}
