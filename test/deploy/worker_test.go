//go:build deploy

package deploy

import (
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

const workerConfig = `mcp:
  files:
    connection_origin: environment
    transport: {type: stdio, command: node, cwd: files, args: [` + filesystemServer + `, .]}
    tools:
      read_text_file: {permission: {mode: always_allow}}
  broken:
    connection_origin: environment
    transport: {type: stdio, command: /opt/bin/notes, args: [.]}
`

func startFakeService(t *testing.T) *fakeclaude.Service {
	t.Setenv("FAKECLAUDE_SPEC", "/payload/spec")
	return fakeclaude.Start(t, fakeclaude.Options{})
}

// checkWorkerSession runs a session on a worker that has workerConfig. execPrefix is the shell prefix that
// runs a command on the worker's machine.
func checkWorkerSession(t *testing.T, service *fakeclaude.Service, execPrefix string) {
	results := make(chan fakeclaude.Result, 4)
	service.AddSession(fakeclaude.SessionOptions{
		Tools: []string{"files__write_file", "files__read_text_file", "broken__whoami"},
		Model: func(turn *fakeclaude.Turn) {
			results <- turn.Call("files__write_file", `{"path":"proof.txt","content":"written in the workspace"}`)
			results <- turn.Call("files__read_text_file", `{"path":"proof.txt"}`)
			results <- turn.Call("bash",
				`{"command":"cat files/proof.txt; cat /run/credentials/*/* /run/executord/secret/key 2>/dev/null | wc -c"}`)
			results <- turn.Call("broken__whoami", "{}")
		},
	})
	var call string
	testkit.WaitUntil(t, "a call to wait for approval", func() bool {
		call, _ = tryScript(t, execPrefix+` executord-claude approve 2>/dev/null | awk '$2 == "files__write_file" {print $1}'`)
		return call != ""
	})
	runScript(t, execPrefix+` executord-claude approve "$1"`, call)
	for _, expected := range [][]string{
		{"proof.txt"}, {"written in the workspace"}, {"written in the workspace0"}, {"mcp_server_unavailable", "NOTES_TOKEN is not set"},
	} {
		assert.Contains(t, testkit.Receive(t, results).Text, expected...)
	}
}
