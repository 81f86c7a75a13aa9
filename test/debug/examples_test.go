package debug_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/oauthserver"
	"github.com/executord/executord/test/support/testkit"
)

// newMCPHandler returns an MCP server whose tools each return their name.
func newMCPHandler(tools ...string) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "url", Version: "1"}, nil)
	for _, name := range tools {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name}}}, nil, nil
		})
	}
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

// serveURL starts an MCP server and returns its URL. It responds 401 unless the Authorization header contains authorization.
func serveURL(t *testing.T, authorization string, tools ...string) string {
	handler := newMCPHandler(tools...)
	httpServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), authorization) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(httpServer.Close)
	return httpServer.URL + "/mcp"
}

func TestNativeConfigResolvesSecretReferences(t *testing.T) {
	p := newProject(t)
	p.Write(`instruction: Keep the books.
model: a-model
mcp:
  notes:
    connection_origin: environment
    transport:
      type: stdio
      command: FAKE
      env:
        LOG: warn
        NOTES_TOKEN: "secret:sec_aaaaaaaaaaaaaaaaaaaaaaaaaa"
    default_enabled: false
    tools:
      env: {enabled: true, permission: {mode: always_allow}}
  billing:
    url: ` + serveURL(t, "/eu-west-1/execute-api/aws4_request", "get_invoice") + `
    auth: {type: sigv4, secret_id: sec_bbbbbbbbbbbbbbbbbbbbbbbbbb, service: execute-api, region: eu-west-1}
    deferred: true
`)
	p.WriteSettings("secrets: {sec_aaaaaaaaaaaaaaaaaaaaaaaaaa: 'env:NOTES', sec_bbbbbbbbbbbbbbbbbbbbbbbbbb: 'env:BILLING'}")
	p.Env = append(p.Env, "NOTES=the-secret-of-the-test", `BILLING={"kind":"aws_credentials","access_key_id":"AKIDEXAMPLE","secret_access_key":"not-a-real-key"}`)
	d := debugkit.Run(t, p.Debug("--approve-all"))

	assert.Equal(t, listToolNames(d), "mcp__notes__env tool_search")
	assert.Equal(t, d.Call("default", "mcp__notes__env", "{}"), "LOG=warn\nNOTES_TOKEN=[redacted:NOTES_TOKEN]")
	assert.Contains(t, d.Post(sessionPath+"/tool_calls", `{"name":"mcp__notes__echo"}`), `"isError":true`)
	assert.Contains(t, d.Call("default", "tool_search", `{"query":"invoice"}`), "mcp__billing__get_invoice")
	assert.Equal(t, d.Call("default", "mcp__billing__get_invoice", "{}"), "get_invoice")
	assert.Contains(t, d.Get(sessionPath), "secret:sec_aaaaaaaaaaaaaaaaaaaaaaaaaa")
}

func TestV1AgentUpdatesAtRuntime(t *testing.T) {
	p := newProject(t)
	agent := `{"mcp_servers":[{"type":"url","name":"billing","url":"` + serveURL(t, "Bearer the-billing-token", "get_invoice", "refund") + `",
	  "bma_auth":{"type":"bearer","secret_id":"sec_cccccccccccccccccccccccccc"}}],
	 "tools":[{"type":"mcp_toolset","mcp_server_name":"billing","default_config":{"enabled":false},
	  "configs":[{"name":"get_invoice","enabled":true,"permission_policy":{"type":"always_allow"}}]}]}`
	wiki := serveURL(t, "", "search")
	p.Write(agent)
	p.WriteSettings("secrets: {sec_cccccccccccccccccccccccccc: 'env:BILLING'}")
	p.Env = append(p.Env, "BILLING=the-billing-token")
	d := debugkit.Run(t, p.Debug())
	for _, id := range []string{"default", d.Post("/v1/sessions", `{"agent":`+agent+`}`).Text("id")} {
		path := "/v1/sessions/" + id
		assert.Equal(t, debugkit.JoinField(d.Get(path+"/tools").List("tools"), "name"), "mcp__billing__get_invoice")
		assert.Equal(t, d.Call(id, "mcp__billing__get_invoice", "{}"), "get_invoice")

		d.Post(path, `{"agent":{"mcp_servers":[{"type":"url","name":"wiki","url":"`+wiki+`"}],"tools":[{"type":"mcp_toolset","mcp_server_name":"wiki"}]}}`)
		tools := d.Get(path + "/tools").List("tools")
		assert.Equal(t, debugkit.JoinField(tools, "name")+" "+debugkit.JoinField(tools, "permission"), "mcp__wiki__search always_ask")
		d.Post(path, `{"agent":{"mcp_servers":[],"tools":[]}}`)
		assert.Equal(t, d.Get(path+"/tools"), `{"tools":[],"notices":[]}`)
	}
	assert.Equal(t, countWorkspaces(p), 0)
}

func TestRefreshedTokenSetIsPersisted(t *testing.T) {
	p := newProject(t)
	billing := oauthserver.New(t, newMCPHandler("get_invoice"))
	tokenFile := hostkit.WriteFile(t, filepath.Join(hostkit.NewDir(t), "billing.json"), `{"kind":"oauth_token_set","access_token":"access-token-0","access_token_expires_in_seconds":1800,
	 "refresh":{"refresh_token":"refresh-token-0","token_endpoint":"`+billing.TokenURL+`","client_id":"`+oauthserver.ClientID+`","resource":"`+billing.MCPURL+`"}}`)
	p.Write("mcp: {billing: {url: '" + billing.MCPURL + "', auth: {type: oauth, secret_id: sec_bbbbbbbbbbbbbbbbbbbbbbbbbb}}}")
	p.WriteSettings("secrets: {sec_bbbbbbbbbbbbbbbbbbbbbbbbbb: 'file:" + tokenFile + "'}")
	d := debugkit.Run(t, p.Debug("--approve-all"))
	for _, id := range []string{"default", d.Post("/v1/sessions", "").Text("id")} {
		assert.Equal(t, d.Call(id, "mcp__billing__get_invoice", "{}"), "get_invoice")
	}
	assert.Equal(t, billing.RefreshCount(), 1)
	assert.Contains(t, string(assert.Must(os.ReadFile(tokenFile))), "refresh-token-1")
}

func TestUpdateAddsStdioServerWithoutRestartingOthers(t *testing.T) {
	d := debugkit.Run(t, newProject(t, formatServer("notes", "")).Debug("--approve-all"))
	markServer(d, "notes")
	agent := d.Get(sessionPath).Get("agent")
	d.Post(sessionPath, `{"agent":{"mcp_servers":[`+string(agent.List("mcp_servers")[0])+
		`,{"type":"stdio","name":"more","command":"`+testkit.Binary(t, "./test/support/fakeserver")+`","env":{"A":"${HOME}"},"timeout_ms":60000}],`+
		`"tools":[`+string(agent.List("tools")[0])+`,{"type":"mcp_toolset","mcp_server_name":"more"}]}}`)
	assert.Equal(t, d.Call("default", "mcp__more__env", "{}"), "A=${HOME}")
	assert.Equal(t, isMarked(d, "notes"), true)
}
