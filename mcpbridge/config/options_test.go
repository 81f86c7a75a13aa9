package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func loadConfigText(t *testing.T, text string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agent.yaml")
	assert.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path, Options{})
}

func TestHomeKey(t *testing.T) {
	const native = "mcp: {s: {connection_origin: environment, transport: {type: stdio, command: x}, "
	for text, expected := range map[string]string{
		native + "home: shared}}": HomeShared,
		native + "}}":             "",
		"mcpServers: {s: {command: x, executord: {home: session}}}": HomeSession,
	} {
		assert.Equal(t, assert.Must(loadConfigText(t, text)).Servers[0].Stdio.Home, expected, text)
	}
	_, err := loadConfigText(t, native+"home: forever}}")
	assert.ErrorContains(t, err, "mcp.s.home", "shared")
	_, err = loadConfigText(t, "mcp: {s: {url: 'https://example.com', home: shared}}")
	assert.ErrorContains(t, err, "is for a server with a command")
	misspelled := assert.Must(loadConfigText(t, "mcpServers: {s: {command: x, executord: {hom: shared}}}"))
	assert.ErrorContains(t, misspelled.Servers[0].Problem, "did you mean home?")
}
