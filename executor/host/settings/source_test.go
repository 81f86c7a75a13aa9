package settings_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/test/support/assert"
)

func TestReloadRejectsIncompleteFile(t *testing.T) {
	const firstLine = "only_listed_servers: true\n"
	const original = firstLine + "builtins: [files]\n"
	source := &settings.Source{Path: filepath.Join(t.TempDir(), "settings.yaml")}
	writeFile := func(text string) { assert.NoError(t, os.WriteFile(source.Path, []byte(text), 0o600)) }
	writeFile(original + "# comment\n")
	assert.Must(source.Load())

	rejectApply := func(*settings.Settings) error { return errors.New("applied") }
	for text, expected := range map[string]string{
		"": "no settings left", " \n": "no settings left", "---\n# builtins: [files]\n": "no settings left",
		firstLine: "without its last 28 bytes", "only_listed_servers:": "without its last",
		"{}": "applied", original: "applied", firstLine + "# intended\n": "applied",
	} {
		writeFile(text)
		assert.Contains(t, fmt.Sprint(source.Reload(rejectApply)), expected)
	}
	assert.NoError(t, os.Remove(source.Path))
	assert.Contains(t, fmt.Sprint(source.Reload(rejectApply)), "no such file")
}

func TestSandboxModeOverridesFileAtEachLoad(t *testing.T) {
	source := &settings.Source{Path: filepath.Join(t.TempDir(), "settings.yaml"), SandboxMode: settings.SandboxOff}
	for _, text := range []string{"", "sandbox: {mode: auto}", "limits: {sessions: 3}"} {
		assert.NoError(t, os.WriteFile(source.Path, []byte(text), 0o600))
		assert.Equal(t, assert.Must(source.Load()).Sandbox.Mode, settings.SandboxOff)
	}
	assert.NoError(t, os.WriteFile(source.Path, []byte("sandbox: {network: none}"), 0o600))
	_, err := source.Load()
	assert.Contains(t, fmt.Sprint(err), "cannot be enforced with the sandbox off")
}
