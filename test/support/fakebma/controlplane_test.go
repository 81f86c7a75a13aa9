package fakebma

import (
	"go/build"
	"slices"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func TestControlPlaneImportsNoProductPackage(t *testing.T) {
	const module = "github.com/executord/executord/"
	allowed := []string{"test/support/testkit", "test/support/assert"}
	for _, dir := range []string{".", "../testkit", "../assert"} {
		pkg, err := build.ImportDir(dir, 0)
		assert.NoError(t, err)
		for _, path := range pkg.Imports {
			if relativePath, isInModule := strings.CutPrefix(path, module); isInModule && !slices.Contains(allowed, relativePath) {
				t.Errorf("%s imports %s", pkg.Name, path)
			}
		}
	}
}

func TestSchemasRejectInvalidMessages(t *testing.T) {
	for schemaName, texts := range map[string][]string{ // one valid text, then invalid ones
		"executor.heartbeat": {
			`{"connection_id":"c","active_sessions":[]}`,
			`{"connection_id":"c","active_sessions":null}`,
			`{"connection_id":"c"}`,
			`{"connection_id":"c","active_sessions":[],"more":1}`,
			`{"Connection_ID":"c","active_sessions":[]}`,
		},
		"request": {
			`{"jsonrpc":"2.0","id":"1","method":"m","params":{}}`,
			`{"jsonrpc":"2.0","id":1,"method":"m","params":{}}`,
			`{"jsonrpc":"2.0","id":"1","method":"m"}`,
		},
		"response": {
			`{"jsonrpc":"2.0","id":"","error":{"code":-32700,"message":"m"}}`,
			`{"jsonrpc":"2.0","id":"1","error":{"code":-32050,"message":"m"}}`,
			`{"jsonrpc":"2.0","id":"1","result":{},"error":{"code":-32700,"message":"m"}}`,
		},
		"process.start result": {
			`{"process_id":"p","state":"running","cursors":{"stdout":0,"stderr":0},"exit_code":null,"exit_signal":null}`,
			`{"process_id":"p","state":"running","cursors":{"stdout":0,"stderr":0}}`,
			`{"process_id":"p","state":"killed","cursors":{"stdout":0,"stderr":0},"exit_code":null,"exit_signal":"killed"}`,
		},
	} {
		for i, text := range texts {
			if err := validateJSON(schemaName, []byte(text)); (err == nil) != (i == 0) {
				t.Errorf("%s as %s: %v", text, schemaName, err)
			}
		}
	}
}
