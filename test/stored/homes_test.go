//go:build linux

package stored

import (
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

// The server appends a line to a file in its home when it starts.
func TestV1LocalHomeGoesToFirstProjectAndToSharedHome(t *testing.T) {
	f := restoreFixture(t, "v1/directories")
	countStarts := func(configPath string) int {
		f.runCommand("executord", nil, "call", "--config", configPath, "mcp__local__echo", "text=hi")
		count := 0
		for path, content := range readTree(t, f.home+"/shared") {
			if _, isReleased := readTree(t, f.dir+"/home/shared")[path]; isReleased {
				count += strings.Count(content, "start") - 1
			}
		}
		return count
	}
	config := f.readFile("mcp.json")
	firstProject := f.writeTempFile("mcp.json", config)
	assert.Equal(t, countStarts(firstProject), 1, "the first project")
	assert.Equal(t, countStarts(f.writeTempFile("mcp.json", config)), 1, "another project")
	assert.Equal(t, countStarts(firstProject), 2, "the first project again")
	sharedConfig := strings.Replace(config, `"command"`, `"executord": {"home": "shared"}, "command"`, 1)
	assert.Equal(t, countStarts(f.writeTempFile("mcp.json", sharedConfig)), 3, "home: shared")
}
