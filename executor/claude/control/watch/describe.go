package watch

import (
	"cmp"
	"fmt"
	"strings"
)

// maxDetailRunes is how many characters of a tool's input or result Describe includes.
const maxDetailRunes = 300

// Describe returns a human-readable form of e, or "" for an event that is not displayed. The text is not escaped.
func (e Event) Describe() string {
	switch f := e.fields; e.Type {
	case "user.message":
		return "user: " + joinContent(f.Content)
	case "agent.message":
		return "agent: " + joinContent(f.Content)
	case "system.message":
		return "system: " + joinContent(f.Content)
	case "user.define_outcome":
		return "outcome: " + f.Description
	case "span.outcome_evaluation_end":
		return fmt.Sprintf("outcome %s: %s", f.Result, f.Explanation)
	case "agent.tool_use", "agent.custom_tool_use", "agent.mcp_tool_use":
		suffix := map[string]string{"ask": ", awaits confirmation", "deny": ", denied"}[f.Permission]
		return fmt.Sprintf("call %s (%s%s): %s", f.ToolName, e.ID, suffix, truncateDetail(string(f.Input)))
	case "agent.thread_message_sent":
		return fmt.Sprintf("to %s: %s", cmp.Or(f.ToAgentName, "the coordinator"), joinContent(f.Content))
	case "user.tool_result", "user.custom_tool_result", "agent.tool_result", "agent.mcp_tool_result":
		if f.IsError {
			return "call failed: " + truncateDetail(joinContent(f.Content))
		}
		return "result: " + truncateDetail(joinContent(f.Content))
	case "user.tool_confirmation":
		return fmt.Sprintf("%s: %s", f.Result, f.ToolUseID)
	case "session.error":
		return "error: " + cmp.Or(f.Error.Message, f.Error.Type)
	case "session.status_idle":
		if f.StopReason.Type != "requires_action" {
			return "idle: " + f.StopReason.Type
		}
	case "user.interrupt", "session.thread_created", "session.status_terminated", "session.deleted":
		return e.Type
	}
	return ""
}

func joinContent(blocks []contentBlock) string {
	var texts []string
	for _, block := range blocks {
		texts = append(texts, cmp.Or(block.Text, "("+block.Type+")"))
	}
	return strings.Join(texts, "\n")
}

func truncateDetail(text string) string {
	if prefix := fmt.Sprintf("%.*s", maxDetailRunes, text); len(prefix) < len(text) {
		return prefix + "…"
	}
	return text
}
