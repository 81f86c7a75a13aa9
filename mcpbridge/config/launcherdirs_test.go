package config

import (
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func TestMissingLauncherDirectoryFailsServer(t *testing.T) {
	for args, flag := range map[string]string{
		"--directory, /missing/dir, run, s":             "--directory",
		"run, --with, mcp, --project=/missing/dir, s":   "--project",
		"--directory, missing/dir, run, s":              "--directory",
		"--directory, ., run, s":                        "",
		"run, server.py, --directory, /missing/results": "",
	} {
		problem := assert.Must(loadConfigText(t, "mcpServers: {s: {command: uv, args: ["+args+"]}}")).Servers[0].Problem
		if flag == "" {
			assert.NoError(t, problem)
		} else {
			assert.ErrorContains(t, problem, flag, "/missing/dir does not exist")
		}
	}
}
