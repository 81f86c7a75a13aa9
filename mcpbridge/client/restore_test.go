package client_test

import (
	"testing"
	"testing/synctest"

	"github.com/executord/executord/mcpbridge/client"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/scripted"
)

func TestConnectFailsIfTheConnectionIsLostDuringRestore(t *testing.T) {
	runWithFakeClock(t, client.Options{}, func(t *testing.T, server *scripted.Server, c *client.Client) {
		const method = "logging/setLevel"
		server.SetResult(method, "{}")
		assert.Must(c.Request(t.Context(), method, []byte(`{"level":"debug"}`), client.RequestOptions{}))
		server.Handle(method, func(r request) { r.Conn.Close() })
		assert.NoError(t, server.Messages(method)[0].Conn.Close())
		synctest.Wait()
		_, err := c.Connect(t.Context())
		assert.ErrorIs(t, err, client.ErrConnectionLost)

		server.SetResult(method, "{}")
		assert.Must(c.Connect(t.Context()))
		assert.Equal(t, len(server.Messages(method)), 3, "the log level requests")
	})
}
