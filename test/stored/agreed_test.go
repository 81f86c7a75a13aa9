//go:build linux

package stored

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/test/support/assert"
)

// A record holds the config's absolute path, so this test uses the package, which can parse a file that does not exist.
func TestV1AgreedConfigsRemainAgreed(t *testing.T) {
	f := restoreFixture(t, "v1/agreed")
	options := config.Options{LookupEnv: func(string) (string, bool) { return "another-dummy-value", true }}
	newHome := t.TempDir()
	for _, name := range []string{"mcp.json", "agent.yaml"} {
		path, text := "/srv/project/"+name, f.readFile(name)
		original := assert.Must(config.Parse(path, []byte(text), options))
		assert.Equal(t, assert.Must(config.HasConsent(f.home, original)), true, name)

		modified := assert.Must(config.Parse(path, []byte(strings.Replace(text, "warn", "debug", 1)), options))
		assert.Equal(t, assert.Must(config.HasConsent(f.home, modified)), false, "modified", name)

		assert.NoError(t, config.RecordConsent(newHome, original))
	}
	// Remove this assertion when the format gets a second version.
	assert.Equal(t, readTree(t, newHome), readTree(t, filepath.Join(f.dir, "home")), "new records")
}
