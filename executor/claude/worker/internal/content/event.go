package content

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"github.com/executord/executord/proto/envelope"
)

// resultEvent is a user.tool_result or user.custom_tool_result event.
type resultEvent struct {
	Type            string       `json:"type"`
	ToolUseID       string       `json:"tool_use_id,omitzero"`
	CustomToolUseID string       `json:"custom_tool_use_id,omitzero"`
	Content         []eventBlock `json:"content"`
	IsError         bool         `json:"is_error"`
}

type eventBlock struct {
	Type   string         `json:"type"`
	Text   jsontext.Value `json:"text,omitzero"`
	Source *base64Source  `json:"source,omitzero"`
}

type base64Source struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type"`
	Data      []byte `json:"data"`
}

func newTextBlock(text string) eventBlock {
	return eventBlock{Type: "text", Text: envelope.Quote(strings.ToValidUTF8(text, "\uFFFD"))}
}

// EncodeEvent returns the event that posts r as the result of callID.
func (r *Result) EncodeEvent(callID string, custom bool) []byte {
	event := resultEvent{Type: "user.tool_result", ToolUseID: callID, IsError: r.IsError}
	if custom {
		event = resultEvent{Type: "user.custom_tool_result", CustomToolUseID: callID, IsError: r.IsError}
	}
	for _, b := range r.blocks {
		if b.kind == "" {
			event.Content = append(event.Content, newTextBlock(b.text))
		} else {
			source := &base64Source{Type: "base64", MediaType: b.mime, Data: b.data}
			event.Content = append(event.Content, eventBlock{Type: b.kind, Source: source})
		}
	}
	if event.Content == nil {
		event.Content = []eventBlock{newTextBlock("(no output)")}
	}
	return envelope.Marshal(event)
}

// ReduceToText replaces the content of an event that the service rejected with reason and a prefix of its text.
func ReduceToText(rejected []byte, reason string) []byte {
	const maxTextBytes, maxReasonBytes = 16_000, 500
	event := envelope.Decode[resultEvent](rejected)
	var text strings.Builder
	fmt.Fprintf(&text, "[The service refused this result as it was (%s). This is the start of its text.]", truncate(reason, maxReasonBytes))
	for _, b := range event.Content {
		text.WriteString("\n" + cmp.Or(envelope.Text(b.Text), "["+b.Type+" left out]"))
	}
	event.Content = []eventBlock{newTextBlock(truncate(text.String(), maxTextBytes))}
	return envelope.Marshal(event)
}
