package mcpbridge

import (
	"fmt"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func formatProgress(token string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":1,"total":1}}`, token)
}

func (c *caller) expectProgressRoundTrip(token string) {
	c.t.Helper()
	c.send(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"progress","arguments":{"count":1},"_meta":{"progressToken":%s}},"id":1}`, token)
	assert.Equal(c.t, c.readMessage().raw, formatProgress(token))
	c.expectResult(1)
}

func TestProgressOfLostChannelIsDropped(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	c.expectProgressRoundTrip("1")
	for range 2 {
		c.disconnect()
		c = f.connect().performHandshake()
		c.printLine(2, formatProgress("1")).expectResult(2)
		for _, token := range []string{"1", `"1"`, `"a\"é"`, "12345678901234567890"} {
			c.expectProgressRoundTrip(token)
		}
	}
}
