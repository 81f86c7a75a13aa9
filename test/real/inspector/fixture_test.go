//go:build real

package inspector_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

const (
	alwaysAllow = "permission: {mode: always_allow}, "
	trafficRow  = "#traffic [role=option]"
)

// formatServer returns one line of a config's mcp map.
func formatServer(key, options, transport string) string {
	return fmt.Sprintf("  %s: {connection_origin: environment, %stransport: {type: stdio, %s}}\n", key, options, transport)
}

// newListTransport returns the transport config of a listserver that lists tools.
func newListTransport(t *testing.T, tools string) string {
	file := hostkit.WriteFile(t, filepath.Join(hostkit.NewDir(t), "tools.json"), strings.ReplaceAll(tools, "\n", ""))
	return fmt.Sprintf("command: %s, args: [%s]", testkit.Binary(t, "./test/support/listserver"), file)
}

func getInspectorURL(debug *debugkit.Process) string { return debug.URL + "/#token=" + debug.Token }

// startInspector starts debug mode with servers, and opens the inspector URL in a new tab.
func startInspector(t *testing.T, servers string) (*tab, *debugkit.Process) {
	debug := debugkit.Start(t, "mcp:\n"+servers)
	return openTab(t, getInspectorURL(debug)), debug
}

func (p *tab) openTool(name string) {
	p.t.Helper()
	p.enterText(name, "#tools-filter")
	p.click("#tools [role=option]", name)
	p.waitForElement("#detail h2", name)
}

// callWithJSON calls the open tool with an input in JSON.
func (p *tab) callWithJSON(input string) {
	p.t.Helper()
	p.click(".segments button", "JSON")
	p.enterText(input, "textarea.raw-json")
	p.click(".call")
}
