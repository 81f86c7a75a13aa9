package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

const agentBody = `{
	"mcp_servers": [
		{"type": "url", "name": "Billing API", "url": "https://billing.example/mcp", "bma_auth": {"type": "bearer", "secret_id": "` + secretID + `"}},
		{"type": "stdio", "name": "notes", "command": "./s", "args": ["${HOME}", "~/x"], "cwd": "sub", "env": {"A": "${PATH}"}}],
	"tools": [
		{"type": "mcp_toolset", "mcp_server_name": "Billing API", "default_config": {"enabled": false},
		 "configs": [{"name": "get_invoice", "enabled": true, "permission_policy": {"type": "always_allow"}}]},
		{"type": "agent_toolset_20260401", "configs": [{"name": "bash", "enabled": false}]}]}`

func mustUpdate(t *testing.T, c *Config, agent string) *Config {
	t.Helper()
	next, err := c.Update([]byte(agent))
	assert.NoError(t, err)
	return next
}

func TestParseAgentDoesNotExpandPlaceholders(t *testing.T) {
	c, err := ParseAgent([]byte(agentBody))
	assert.NoError(t, err)
	billing, notes := c.Servers[0], c.Servers[1]
	assert.Equal(t, []any{notes.Local, notes.Stdio.Command, notes.Stdio.Args, notes.Stdio.Dir, notes.Stdio.Env["A"]},
		[]any{false, "./s", []string{"${HOME}", "~/x"}, "sub", "${PATH}"}, "notes")
	assert.Equal(t, []any{billing.Key, billing.Tools.RuleFor("get_invoice"), billing.Tools.RuleFor("pay").Enabled},
		[]any{"Billing-API", ToolRule{Enabled: true, Mode: AlwaysAllow}, false}, "billing")
	assert.Equal(t, notes.Tools.RuleFor("t").Enabled, false, "a server with no toolset")
	assert.Equal(t, c.Builtins,
		map[string]Mode{"edit": AlwaysAsk, "glob": AlwaysAsk, "grep": AlwaysAsk, "read": AlwaysAsk, "write": AlwaysAsk}, "built-ins")
}

func TestUpdateKeepsOmittedLists(t *testing.T) {
	c := mustParse(t, "/p/agent.yaml", nativeConfig)
	servers := mustUpdate(t, c, `{"mcp_servers": [
		{"type": "url", "name": "billing", "url": "https://b.example"}, {"type": "url", "name": "new", "url": "https://n.example"}]}`)
	assert.Equal(t, []any{len(servers.Servers), servers.Servers[0].Tools, servers.Builtins},
		[]any{2, c.Servers[0].Tools, c.Builtins}, "kept")
	assert.Equal(t, servers.Servers[1].Tools.RuleFor("t"), ToolRule{Enabled: true, Mode: AlwaysAsk}, "new")

	tools := mustUpdate(t, c, `{"tools": [{"type": "mcp_toolset", "mcp_server_name": "notes"}]}`)
	assert.Equal(t, []any{tools.Servers[1].IsEquivalent(c.Servers[1]), tools.Servers[1].Tools.RuleFor("other").Enabled, len(tools.Builtins)},
		[]any{true, true, 0}, "tools only")
	assert.Equal(t, c.Servers[1].Tools.RuleFor("other").Enabled, false, "the original")
	assert.Equal(t, len(mustUpdate(t, c, `{"mcp_servers": []}`).Servers), 0, "cleared")
}

func TestRenderedAgentRoundTrips(t *testing.T) {
	c := mustParse(t, "/p/agent.yaml", nativeConfig)
	rendered := string(c.RenderAgent())
	if strings.Contains(rendered, token) || !strings.Contains(rendered, "secret:"+secretID) {
		t.Errorf("expected references only: %s", rendered)
	}
	roundTripped := mustUpdate(t, c, rendered)
	assert.Equal(t, []any{roundTripped.Servers, roundTripped.Builtins}, []any{c.Servers, c.Builtins}, "servers and built-ins")

	edited := mustUpdate(t, c, strings.Replace(rendered, "--stdio", "/etc", 1))
	assert.Equal(t, edited.Servers[1].Local, false, "Local of an edited entry")
	_, err := c.Update([]byte(strings.Replace(rendered, "10.0.0.5", "10.0.0.6", 1)))
	assert.ErrorContains(t, err, "redaction placeholder")
}

func TestParseAgentRejectsInvalidInput(t *testing.T) {
	const server = `{"type": "url", "name": "a", "url": "https://a.example"}`
	for agent, expected := range map[string]string{
		`{"model": "x"}`: "model: unknown key",
		`{"mcp_servers": [` + server + `,` + server + `]}`:                    "same server key",
		`{"mcp_servers": [{"type": "ftp", "name": "a"}]}`:                     "use one of url, stdio, http",
		`{"mcp_servers": [{"type": "url"}]}`:                                  "has no name",
		`{"tools": [{"type": "mcp_toolset", "mcp_server_name": "a"}]}`:        "names no listed server",
		`{"tools": [{"type": "agent_toolset", "configs": [{"name": "sh"}]}]}`: "use one of bash",
	} {
		if _, err := ParseAgent([]byte(agent)); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: got %v, expected %q", agent, err, expected)
		}
	}
}
