package debug_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
)

func TestMissingDataFileIsCreatedOnlyByItsServer(t *testing.T) {
	dir := hostkit.NewDir(t)
	dataFile, sibling := filepath.Join(dir, "tasks.json"), hostkit.WriteFile(t, filepath.Join(dir, "sibling"), "private")
	p := newProject(t, formatServer("notes", "env: {FILE_PATH: "+dataFile+"}"))
	assert.Contains(t, assert.Must(p.Command("check", "--config", p.Config).Output()), "create: ["+dataFile+"]")
	_, err := os.Lstat(dataFile)
	assert.ErrorIs(t, err, os.ErrNotExist)

	output, _ := p.Command("call", "--config", p.Config, "mcp__notes__read", "path="+sibling).CombinedOutput()
	assert.NotContains(t, output, "private")
	for _, expected := range []string{"x", "xx"} {
		assert.Must(p.Command("call", "--config", p.Config, "mcp__notes__append", "path="+dataFile, "text=x").Output())
		assert.Equal(t, string(assert.Must(os.ReadFile(dataFile))), expected)
	}
}

func TestCreatedOutputDirectoryIsReportedOnce(t *testing.T) {
	outputDir := filepath.Join(hostkit.NewDir(t), "output")
	p := newProject(t, formatServer("notes", "env: {OUTPUT_DIR: "+outputDir+"}"))
	assert.Contains(t, assert.Must(p.Command("check", "--config", p.Config).CombinedOutput()), "created the missing directory "+outputDir)
	assert.NotContains(t, assert.Must(p.Command("check", "--config", p.Config).CombinedOutput()), "created the missing directory")
}
