package start

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/proto/envelope"
)

// The service's limits on a list of initial events.
const (
	maxEvents        = 50
	maxFileDocuments = 100
	maxBodyBytes     = 32 << 20
)

// LoadInitialEvents returns the events in the file path (none if path is ""), followed by one event per
// message. It rejects a list that the service would reject as a session's initial events.
func LoadInitialEvents(path string, messages []string) ([]json.RawMessage, error) {
	events, err := loadEvents(path, messages, validateInitialEvent)
	if err != nil {
		return nil, err
	}
	return events, checkTotals(events)
}

// LoadFollowUpEvents is LoadInitialEvents for an existing session, which also accepts interrupts, confirmations and results.
func LoadFollowUpEvents(path string, messages []string) ([]json.RawMessage, error) {
	return loadEvents(path, messages, validateFollowUpEvent)
}

// eventSummary is the members of an event that this package generates or counts.
type eventSummary struct {
	Type    string         `json:"type"`
	Content []contentBlock `json:"content"`
}

type contentBlock struct {
	Type   string      `json:"type"`
	Text   string      `json:"text"`
	Source typedObject `json:"source,omitzero"`
}

type typedObject struct {
	Type string `json:"type"`
}

func loadEvents(path string, messages []string, validate validator) (events []json.RawMessage, err error) {
	if path != "" {
		if events, err = readEvents(path, validate); err != nil {
			return nil, api.Invalidf("%s: %w", path, err)
		}
	}
	for i, message := range messages {
		if strings.TrimSpace(message) == "" || !utf8.ValidString(message) {
			return nil, api.Invalidf("message %d is empty or not UTF-8; give it text", i+1)
		}
		events = append(events, envelope.Marshal(eventSummary{Type: "user.message", Content: []contentBlock{{Type: "text", Text: message}}}))
	}
	return events, nil
}

func readEvents(path string, validate validator) (events []json.RawMessage, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBodyBytes+1))
	if err != nil {
		return nil, err
	}
	return parseEvents(data, validate)
}

func parseEvents(data []byte, validate validator) (events []json.RawMessage, err error) {
	switch {
	case len(data) > maxBodyBytes:
		return nil, errTooLarge
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New("the file is empty; write [] for no events")
	case !utf8.Valid(data):
		return nil, errors.New("not UTF-8 text; save it as UTF-8")
	}
	// Standard JSON skips hujson. hujson is recursive, so the bracket count is bounded first.
	if !json.Valid(data) {
		if text := string(data); strings.Count(text, "[")+strings.Count(text, "{") > 100_000 {
			return nil, errors.New("not JSON, and too large to read with comments; check its syntax")
		}
		if data, err = hujson.Standardize(append(data, '\n')); err != nil {
			return nil, fmt.Errorf("not JSON: %.200s", strings.TrimPrefix(err.Error(), "hujson: "))
		}
	}
	if json.Unmarshal(data, &events) != nil || events == nil {
		return nil, errors.New(`must be a JSON array of events, such as [{"type":"user.message","content":[{"type":"text","text":"Hello"}]}]`)
	}
	for i, event := range events {
		if err := validate(fmt.Sprintf("event %d", i+1), event); err != nil {
			return nil, err
		}
	}
	return events, nil
}

var errTooLarge = api.Invalidf(
	"the request would be over the service's limit of %d MB; upload large content as files, and name them by id", maxBodyBytes>>20)

func checkTotals(events []json.RawMessage) error {
	var outcomeCount, documentCount int
	for _, raw := range events {
		event := envelope.Decode[eventSummary](raw)
		if event.Type == "user.define_outcome" {
			outcomeCount++
		}
		for _, block := range event.Content {
			if block.Type == "document" && block.Source.Type == "file" {
				documentCount++
			}
		}
	}
	switch {
	case len(events) > maxEvents:
		return api.Invalidf("there are %d events, and the service takes %d at once; send the rest afterwards", len(events), maxEvents)
	case outcomeCount > 1:
		return api.Invalidf("there are %d user.define_outcome events, and the service takes one; keep one", outcomeCount)
	case documentCount > maxFileDocuments:
		return api.Invalidf("there are %d documents from files, and the service takes %d at once; send the rest afterwards",
			documentCount, maxFileDocuments)
	}
	return nil
}

// getType returns the first "type" member of object. It uses the scanner, as the validators do, because they
// must see duplicate and unknown members.
func getType(object []byte) string { return envelope.Text(envelope.Get(object, "type")) }
