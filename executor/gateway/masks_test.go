package gateway_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// startEchoURLServer returns the base URL of a server with the tool echo.
func startEchoURLServer(t *testing.T) *httptest.Server {
	type input struct {
		Text string `json:"text"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "wiki"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, func(_ context.Context, _ *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, nil
	})
	getServer := func(*http.Request) *mcp.Server { return server }
	httpServer := httptest.NewServer(mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{Stateless: true}))
	t.Cleanup(httpServer.Close)
	return httpServer
}

func TestMasksAreRejectedAcrossMachineAndURLServers(t *testing.T) {
	const pathToken = "Zx81kQm2Lr7Tb4Vc9Nd3Hs6J"
	t.Setenv("TEST_PASSWORD", "hunter2")
	t.Setenv("TEST_REGION", "us-east-1")
	daemonCommand := testkit.Binary(t, "./cmd/executord") + " run --once --home " + t.TempDir() + " --settings " + writeUnsandboxedSettings(t)
	for name, command := range map[string]string{"embedded": "", "command": daemonCommand} {
		t.Run(name, func(t *testing.T) {
			httpServer := startEchoURLServer(t)
			configText := buildConfig(`notes: env: {DB_PASSWORD: "${TEST_PASSWORD}", REGION: "${TEST_REGION}"}`) +
				"  wiki: {url: '" + httpServer.URL + "/" + pathToken + "', headers: {X-Region: '${TEST_REGION}'}}\n"
			f := newFixture(t, configText, "", gateway.Options{ApproveAll: true, Client: httpServer.Client(), MachineCommand: command})
			s := assert.Must(f.CreateSession("", nil))

			assert.Equal(t, f.callTool(s, "mcp__notes__echo", `{"text":"us-east-1 hunter2"}`), "us-east-1 [redacted:DB_PASSWORD]")
			f.assertCallFails(s, "mcp__wiki__echo", `{"text":"[redacted:DB_PASSWORD]"}`, "was not run")

			assert.Equal(t, f.callTool(s, "mcp__wiki__echo", `{"text":"us-east-1 hunter2 `+pathToken+`"}`), "us-east-1 hunter2 [redacted:WIKI_TOKEN]")
			f.assertCallFails(s, "mcp__notes__echo", `{"text":"[redacted:WIKI_TOKEN]"}`, "was not run")
			assert.NotContains(t, string(s.Config().RenderAgent()), pathToken)
		})
	}
}
