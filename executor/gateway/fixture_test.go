package gateway_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/mcpbridge/toolset"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(pluginStartLogVariable); path != "" {
		serveFakePlugin(path)
		return
	}
	goleak.VerifyTestMain(m)
}

// fixture is a ControlPlane on temporary files. In the text passed to its methods, FAKE expands to the
// fake server's path and DATA to a directory that contains the file "note".
type fixture struct {
	*gateway.ControlPlane
	t                         testing.TB
	ctx                       context.Context
	home, dataDir, configPath string
}

func newFixture(t testing.TB, configText, settingsText string, options gateway.Options) *fixture {
	root := t.TempDir()
	f := &fixture{
		t: t, home: filepath.Join(root, "home"), dataDir: filepath.Join(root, "data"), configPath: filepath.Join(root, "project", "agent.yaml"),
	}
	f.writeFile(filepath.Join(f.dataDir, "note"), "the note")
	options.Home, options.Config, options.Settings = f.home, f.loadConfig(configText), settings.Default()
	if settingsText != "" {
		options.Settings = assert.Must(settings.Parse(filepath.Join(root, "settings.yaml"), []byte(f.expandPlaceholders(settingsText))))
	}
	f.ControlPlane, f.ctx = assert.Must(gateway.New(options)), testkit.Context(t)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) expandPlaceholders(text string) string {
	return strings.NewReplacer("FAKE", testkit.Binary(f.t, "./test/support/fakeserver"), "DATA", f.dataDir).Replace(text)
}

func (f *fixture) writeFile(path, text string) {
	assert.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

func (f *fixture) loadConfig(text string) *config.Config {
	f.writeFile(f.configPath, f.expandPlaceholders(text))
	return assert.Must(config.Load(f.configPath, config.Options{}))
}

// buildConfig returns a config of fake servers. Each of servers is "key: extra members of its transport".
func buildConfig(servers ...string) string {
	text := "mcp:\n"
	for _, server := range servers {
		key, members, _ := strings.Cut(server, ":")
		text += fmt.Sprintf("  %s:\n    connection_origin: environment\n    transport: {type: stdio, command: FAKE, %s}\n", key, members)
	}
	return text
}

func (f *fixture) tryCallTool(s *gateway.Session, name, input string) (text string, isError bool) {
	f.t.Helper()
	result, err := s.Call(f.ctx, name, []byte(f.expandPlaceholders(input)), gateway.CallOptions{})
	if err != nil {
		f.t.Fatalf("%s: %v", name, err)
	}
	return extractText(result), result.IsError
}

func extractText(result toolset.Result) (text string) {
	for block := range envelope.Elements(envelope.Get(result.Raw, "content")) {
		text += envelope.Text(envelope.Get(block, "text"))
	}
	return text
}

func (f *fixture) callTool(s *gateway.Session, name, input string) string {
	f.t.Helper()
	text, isError := f.tryCallTool(s, name, input)
	if isError {
		f.t.Fatalf("%s: %s", name, text)
	}
	return text
}

func (f *fixture) assertCallFails(s *gateway.Session, name, input, expected string) {
	f.t.Helper()
	if text, isError := f.tryCallTool(s, name, input); !isError || !strings.Contains(text, expected) {
		f.t.Fatalf("%s returned %q, expected an error that contains %q", name, text, expected)
	}
}

// sendMarker stores a marker in a server's memory, so that hasMarker can detect a restart of its process.
func (f *fixture) sendMarker(s *gateway.Session, key string) {
	f.t.Helper()
	f.callTool(s, "mcp__"+key+"__echo", `{"text":"marker-text"}`)
}

func (f *fixture) hasMarker(s *gateway.Session, key string) bool {
	f.t.Helper()
	return strings.Contains(f.callTool(s, "mcp__"+key+"__received", ""), "marker-text")
}

func (f *fixture) waitForEvent(s *gateway.Session, after uint64, eventType string) *gateway.Event {
	f.t.Helper()
	for events := range s.FollowEvents(f.ctx, after) {
		if i := slices.IndexFunc(events, func(e *gateway.Event) bool { return e.Type == eventType }); i >= 0 {
			return events[i]
		}
	}
	f.t.Fatalf("no %s event was recorded", eventType)
	return nil
}

func filterEvents(s *gateway.Session, eventType string) []*gateway.Event {
	return slices.DeleteFunc(s.Events(0), func(e *gateway.Event) bool { return e.Type != eventType })
}
