package toolset_test

import (
	"fmt"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func TestMalformedResultIsAnError(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		server := newEchoServer("a")
		f.updateServers(newServerSpec("s", server, allowAll))
		for result, expectedError := range map[string]string{
			`{"content":"disk full"}`:           "disk full",
			`{"content":{"type":"text"}}`:       "content is not an array",
			`{"content":[],"isError":"true"}`:   "isError is not a boolean",
			`{"error":"disk full"}`:             "neither content nor structuredContent",
			`[]`:                                "not an object",
			`{}`:                                "",
			`{"content":null,"isError":null}`:   "",
			`{"structuredContent":{},"more":1}`: "",
		} {
			server.SetResult("tools/call", result)
			f.assertCall("mcp__s__a", "", expectedError != "", expectedError)
		}
	})
}

func TestPropertyUnderBothNamesIsRejected(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		server := newEchoServer().SetResult("tools/list", `{"tools":[{"name":"a","inputSchema":{"type":"object","properties":{"$top":{}}}}]}`)
		f.updateServers(newServerSpec("s", server, allowAll))
		for name := range f.assertTools("s__a").Tools[0].OriginalPropertyNames() {
			f.assertCall("mcp__s__a", fmt.Sprintf(`{"list":[{%q:2,"$top":1}]}`, name), true, "the same property")
			f.assertCall("mcp__s__a", fmt.Sprintf(`{%q:2,"list":[{"$top":1}]}`, name), false, `{"$top":2,"list":[{"$top":1}]}`)
		}
		assert.Equal(f, len(server.Messages("tools/call")), 1, "the calls that reached the server")
	})
}
