package watch

import (
	"encoding/json/jsontext"

	"github.com/executord/executord/proto/envelope"
)

// Event is a stored event.
type Event struct {
	ID, Type string
	Agent    string // the name of the subagent that it belongs to; empty on the primary thread
	Raw      []byte

	fields eventFields
}

// eventFields is the union of the members that this package reads from stored and preview events.
type eventFields struct {
	ID          string         `json:"id"`
	Type        string         `json:"type"`
	ThreadID    string         `json:"session_thread_id"`
	AgentName   string         `json:"agent_name"`
	ToAgentName string         `json:"to_agent_name"`
	Content     []contentBlock `json:"content"`
	Description string         `json:"description"`
	Result      string         `json:"result"`
	Explanation string         `json:"explanation"`
	ToolName    string         `json:"name"`
	Input       jsontext.Value `json:"input"`
	Permission  string         `json:"evaluated_permission"`
	ToolUseID   string         `json:"tool_use_id"`
	IsError     bool           `json:"is_error"`
	Error       struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	} `json:"error"`
	StopReason struct {
		Type string `json:"type"`
	} `json:"stop_reason"`

	// A preview event has no id. It names the event being generated in EventID or in Event.ID.
	EventID string `json:"event_id"`
	Event   struct {
		ID string `json:"id"`
	} `json:"event"`
	Delta struct {
		Index   int          `json:"index"` // absent means 0
		Content contentBlock `json:"content"`
	} `json:"delta"`
}

type contentBlock struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func decodeEvent(raw []byte, agent string) Event {
	fields := envelope.Decode[eventFields](raw)
	return Event{ID: fields.ID, Type: fields.Type, Agent: agent, Raw: raw, fields: fields}
}
