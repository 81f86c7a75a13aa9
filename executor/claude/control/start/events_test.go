package start

import (
	"encoding/json"
	"testing"
)

// FuzzParseEvents checks that encoding/json reads every accepted event as a type that can start a session.
func FuzzParseEvents(f *testing.F) {
	f.Add([]byte(`[{"type":"user.message","content":[{"type":"text","text":"Hello"},{"type":"image","source":{"type":"url","url":"u"}}]}]`))
	f.Add([]byte("// a comment\n" + `[ { "type" : "user.define_outcome", /* why */ "description": "", ` +
		`"rubric": {"type":"file","file_id":"f",}, "max_iterations": 2 }, ]`))
	f.Add([]byte(`[null, 1, {"type":"user.message","type":"user.interrupt"}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		events, _ := parseEvents(data, validateInitialEvent) // events is nil after an error
		for _, event := range events {
			var decoded map[string]any
			if err := json.Unmarshal(event, &decoded); err != nil || decoded["type"] != "user.message" && decoded["type"] != "user.define_outcome" {
				t.Errorf("accepted %s (%v)", event, err)
			}
		}
	})
}
