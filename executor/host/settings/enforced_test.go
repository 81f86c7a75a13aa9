//go:build linux

package settings_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/settings"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// reportingScript is run through a symlink, sources a file of its project, and
// writes to a data file that does not exist yet.
const reportingScript = `#!/bin/sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
cat "$1/../private/key" >/dev/null 2>&1 && reach=leaked || reach=confined
echo "$greeting $(cat "$1/in") $TOKEN $reach" > "$REPORT_FILE"
exec cat
`

func TestCompiledAndPrintedSettingsRunAServer(t *testing.T) {
	t.Setenv("TOKEN", "hunter2-hunter2")
	for _, mode := range []string{"compiled", "printed"} {
		t.Run(mode, func(t *testing.T) {
			dir := t.TempDir()
			for name, text := range map[string]string{
				"tool/serve": reportingScript, "tool/lib.sh": "greeting=hello", "data/in": "input", "private/key": "key",
			} {
				path := filepath.Join(dir, name)
				assert.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)))
			}
			assert.NoError(t, os.Symlink("tool/serve", dir+"/link"))
			c, err := config.Parse(dir+"/agent.yaml", []byte(`mcp: {s: {connection_origin: environment, transport: {type: stdio, command: ./link,
				args: ["${workspaceFolder}/data"], env: {TOKEN: "${TOKEN}", REPORT_FILE: "${workspaceFolder}/report.txt"}}}}`), config.Options{})
			assert.NoError(t, err)
			rules := settings.Compile(settings.Default(), c)
			if mode == "printed" {
				rules, err = settings.Parse(dir+"/settings.yaml", rules.YAML())
				assert.NoError(t, err)
			}

			ctx := testkit.Context(t)
			machine, err := host.New(ctx, host.Options{Home: t.TempDir(), Settings: rules, Log: zap.NewNop()})
			assert.NoError(t, err)
			defer machine.Close()
			t.Log("sandbox tier:", machine.Sandbox().Tier)
			expected := "hello input hunter2-hunter2 confined\n"
			if !machine.Sandbox().Enforces(sandbox.GuaranteeGrants) {
				expected = "hello input hunter2-hunter2 leaked\n" // the file is world-readable
			}
			session, err := machine.Open("session", host.SessionOptions{})
			assert.NoError(t, err)
			defer session.Close()
			entry := host.ResolveLocalEntry(ctx, c.Servers[0], machine)
			if mode == "printed" {
				entry.SecretEnv = nil // the server policy supplies it
			}
			server := session.SetServers([]host.Entry{entry})[0]

			var report []byte
			testkit.WaitUntil(t, "the server reports or fails", func() bool {
				report, _ = os.ReadFile(dir + "/report.txt")
				return len(report) > 0 || server.Status().Reason != ""
			})
			if string(report) != expected {
				t.Errorf("report %q, reason %q", report, server.Status().Reason)
			}
		})
	}
}
