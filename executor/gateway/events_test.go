package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// startEchoCall calls the echo tool in a goroutine. The channel receives the result's text or the error.
func startEchoCall(ctx context.Context, s *gateway.Session, text string, options gateway.CallOptions) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		result, err := s.Call(ctx, "mcp__notes__echo", fmt.Appendf(nil, `{"text":%q,"n":9007199254740993}`, text), options)
		if err != nil {
			outcome <- err.Error()
			return
		}
		outcome <- extractText(result)
	}()
	return outcome
}

func TestApprovedCallRecordsEventsInOrder(t *testing.T) {
	f := newFixture(t, buildConfig("notes:"), "", gateway.Options{})
	s := assert.Must(f.CreateSession("", nil))
	outcome := startEchoCall(f.ctx, s, "hi", gateway.CallOptions{})
	assert.Must(s.Confirm(gateway.Confirmation{ToolUseID: f.waitForEvent(s, 0, gateway.EventMCPToolUse).ID, Result: "allow"}))
	assert.Equal(t, testkit.Receive(t, outcome), "hi", "the result")
	s.Close()
	var got []string
	for events := range s.FollowEvents(f.ctx, 0) {
		for _, event := range events {
			got = append(got, regexp.MustCompile(`,"processed_at":"[^"]+Z"`).ReplaceAllString(string(assert.Must(json.Marshal(event))), ""))
		}
	}
	idPrefix := strings.TrimSuffix(s.Events(0)[0].ID, "1")
	assert.Equal(t, strings.ReplaceAll(strings.Join(got, "\n"), idPrefix, "sevt_"),
		`{"type":"agent.mcp_tool_use","id":"sevt_1","bma_sequence":1,"mcp_server_name":"notes","name":"echo","input":{"text":"hi","n":9007199254740993},"evaluated_permission":"ask","evaluation":{"type":"always_ask"}}
{"type":"session.status_idle","id":"sevt_2","bma_sequence":2,"stop_reason":{"type":"requires_action","event_ids":["sevt_1"]}}
{"type":"user.tool_confirmation","id":"sevt_3","bma_sequence":3,"tool_use_id":"sevt_1","result":"allow"}
{"type":"session.status_running","id":"sevt_4","bma_sequence":4}
{"type":"agent.mcp_tool_result","id":"sevt_5","bma_sequence":5,"mcp_tool_use_id":"sevt_1","content":[{"type":"text","text":"hi"}]}
{"type":"session.deleted","id":"sevt_6","bma_sequence":6}`, "the events")
}

func TestOnlyAnAllowedCallRuns(t *testing.T) {
	f := newFixture(t, buildConfig("notes:")+"    tools: {received: {permission: {mode: always_allow}}}\n", "", gateway.Options{})
	s := assert.Must(f.CreateSession("", nil))
	promptedIDs := make(chan string)
	options := gateway.CallOptions{OnApproval: func(ctx context.Context, use *gateway.Event) { promptedIDs <- use.ID; <-ctx.Done() }}

	deniedCall, id := startEchoCall(f.ctx, s, "marker-text", options), testkit.Receive(t, promptedIDs)
	allow := gateway.Confirmation{ToolUseID: id, Result: "allow"}
	for _, invalid := range []gateway.Confirmation{{ToolUseID: "sevt_99", Result: "allow"}, {ToolUseID: id, Result: "yes"}, allow} {
		if _, err := s.Confirm(allow, invalid); err == nil || len(s.PendingApprovals()) != 1 {
			t.Fatalf("%+v returned %v, and left %d calls pending", invalid, err, len(s.PendingApprovals()))
		}
	}
	assert.Must(s.Confirm(gateway.Confirmation{ToolUseID: id, Result: "deny", DenyMessage: "not today"}))
	if text := testkit.Receive(t, deniedCall); !strings.Contains(text, "not today") {
		t.Errorf("the denied call returned %q", text)
	}

	ctx, cancel := context.WithCancel(f.ctx)
	cancelledCall, id := startEchoCall(ctx, s, "marker-text", options), testkit.Receive(t, promptedIDs)
	cancel()
	assert.Equal(t, testkit.Receive(t, cancelledCall), "context canceled", "the abandoned call")
	if _, err := s.Confirm(gateway.Confirmation{ToolUseID: id, Result: "allow"}); !errors.Is(err, gateway.ErrNotPending) {
		t.Errorf("confirming a cancelled call returned %v", err)
	}
	assert.Equal(t, f.hasMarker(s, "notes"), false, "a call reached the server")

	var pendingCalls []<-chan string
	for range gateway.MaxPendingApprovals {
		pendingCalls = append(pendingCalls, startEchoCall(f.ctx, s, "", options))
		testkit.Receive(t, promptedIDs)
	}
	f.assertCallFails(s, "mcp__notes__echo", "", "already waiting")
	s.Close()
	for _, outcome := range pendingCalls {
		assert.Equal(t, testkit.Receive(t, outcome), gateway.ErrClosed.Error(), "a call at the session's end")
	}
}

func TestHistoryIsBoundedWithoutTruncatingResults(t *testing.T) {
	f := newFixture(t, buildConfig("notes:"), "", gateway.Options{ApproveAll: true})
	s := assert.Must(f.CreateSession("", nil))
	assert.Equal(t, len(f.callTool(s, "mcp__notes__big", `{"count":2000000}`)), 2000000, "a large result")
	if stored := filterEvents(s, gateway.EventMCPToolResult)[0].Content; len(stored) > 4000 || !strings.Contains(string(stored), "xxxx") {
		t.Errorf("the result event has %d bytes", len(stored))
	}
	for range 100 {
		f.callTool(s, "mcp__notes__big", `{"count":90000}`)
	}
	events := s.Events(0)
	if size := len(assert.Must(json.Marshal(events))); size > gateway.HistoryBytes || size < gateway.HistoryBytes/2 {
		t.Errorf("the history has %d bytes", size)
	}
	assert.Equal(t, events[len(events)-1].Sequence, 303, "the newest")
	assert.Equal(t, s.Events(300)[0].Sequence, 301, "a resumed reader")
	assert.Equal(t, len(s.Events(1<<63)), 0, "events after a future sequence")
	assert.Equal(t, f.waitForEvent(s, 9999, events[0].Type), events[0], "a sequence from an earlier process")
}

func TestContentMarshalsAsAPIBlocks(t *testing.T) {
	content := gateway.Content(`{"content":[{"type":"image","data":"AA==","mimeType":"image/png"},{"type":"audio"},{"type":"text"},7]}`)
	assert.Equal(t, string(assert.Must(json.Marshal(content))),
		`[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AA=="}},`+
			`{"type":"text","text":"{\"type\":\"audio\"}"},{"type":"text","text":"{\"type\":\"text\"}"},{"type":"text","text":"7"}]`)
}

func TestLargeInputIsOmittedFromHistory(t *testing.T) {
	f := newFixture(t, buildConfig("notes:"), "", gateway.Options{})
	s, text := assert.Must(f.CreateSession("", nil)), strings.Repeat("x", gateway.HistoryBytes)
	outcome := startEchoCall(f.ctx, s, text, gateway.CallOptions{})
	f.waitForEvent(s, 0, gateway.EventIdle)
	uses := filterEvents(s, gateway.EventMCPToolUse)
	if len(uses) != 1 || !strings.Contains(string(s.PendingApprovals()[0].Input), text) {
		t.Fatalf("the history has %d tool use events, or the pending call lacks its input", len(uses))
	}
	assert.Must(s.Confirm(gateway.Confirmation{ToolUseID: uses[0].ID, Result: "allow"}))
	assert.Equal(t, len(testkit.Receive(t, outcome)), len(text), "the result")
}
