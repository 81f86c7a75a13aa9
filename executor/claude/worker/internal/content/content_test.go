package content

import (
	"encoding/json"
	"testing"
	"unicode/utf8"
)

// FuzzFromMCP checks that any result becomes an event with at least one block and no empty text block.
func FuzzFromMCP(f *testing.F) {
	f.Add([]byte(`{"content":[{"type":"text","text":" "},{"type":"audio","data":"AAAA"},{"type":"resource","resource":{"blob":"JVBERi0="}},
{"type":"resource_link","uri":"a:b"},7],"structuredContent":{"a":"\ud800"},"isError":true}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if !json.Valid(raw) {
			return
		}
		full := FromMCP(raw, func(name string, _ []byte) (string, error) { return name, nil }).EncodeEvent("id", true)
		for _, event := range [][]byte{full, ReduceToText(full, "refused")} {
			var got struct{ Content []struct{ Type, Text string } }
			if err := json.Unmarshal(event, &got); err != nil || !utf8.Valid(event) || len(got.Content) == 0 {
				t.Fatalf("%v: %s", err, event)
			}
			for _, block := range got.Content {
				if block.Type == "text" && block.Text == "" {
					t.Fatalf("an empty text: %s", event)
				}
			}
		}
	})
}
