package timeline

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/executord/executord/proto/envelope"
)

// FuzzApply takes one event per line. Replaying the history, as after a reconnect, must change nothing.
func FuzzApply(f *testing.F) {
	f.Add([]byte(`{"type":"agent.tool_use","id":"a","name":"bash","input":{},"evaluated_permission":"ask"}
{"type":"session.status_idle","id":"b","stop_reason":{"type":"requires_action","event_ids":["a","c"]}}
{"type":"agent.custom_tool_use","id":"c","name":"s__t","session_thread_id":"t"}
{"type":"user.tool_confirmation","id":"d","tool_use_id":"a","result":"allow"}
{"type":"user.interrupt","id":"e"}
{"type":"session.thread_status_idle","id":"f","session_thread_id":"t","stop_reason":{"type":"end_turn"}}
{"type":"user.tool_result","id":"g","tool_use_id":"a"}`))
	f.Fuzz(func(t *testing.T, history []byte) {
		timeline := New()
		applyHistory := func() (ready []string) {
			for raw := range bytes.Lines(history) {
				var e event
				if raw = bytes.TrimSpace(raw); envelope.Valid(raw) && json.Unmarshal(raw, &e) == nil && e.ID != "" {
					if err := timeline.Apply(raw); err != nil {
						t.Fatal(err)
					}
				}
			}
			for _, call := range timeline.ReadyCalls() {
				if call.unconfirmed || slices.Contains(ready, call.ID) {
					t.Fatalf("%q is ready twice, or unconfirmed", call.ID)
				}
				ready = append(ready, call.ID)
			}
			return ready
		}
		if first, second := applyHistory(), applyHistory(); !slices.Equal(first, second) {
			t.Fatalf("the ready calls were %q, and %q after the replay", first, second)
		}
	})
}
