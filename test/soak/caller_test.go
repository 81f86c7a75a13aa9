//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/proto/envelope"
)

// errInvariant marks a failure that no injected fault can explain.
var errInvariant = errors.New("invariant violated")

// request is an MCP request with its expected result.
type request struct {
	method, params string
	expectedText   string // the result's text, or its suffix if exact is false
	exact          bool
}

func newToolCall(tool, arguments, expectedText string) request {
	return request{method: "tools/call", params: fmt.Sprintf(`{"name":%q,"arguments":{%s}}`, tool, arguments), expectedText: expectedText,
		exact: true}
}

func newEchoCall(text string) request { return newToolCall("echo", `"text":"`+text+`"`, text) }

// newIdentityRequest returns a request whose expected result only that entry's server returns, with its secret masked.
func newIdentityRequest(session, key string) request {
	r := newToolCall("env", "", "TOKEN=[redacted:TOKEN]\nWHO="+session+"/"+key)
	r.exact = false
	return r
}

func (r request) matchesResult(result []byte) bool {
	for block := range envelope.Elements(envelope.Get(result, "content")) {
		text := envelope.Text(envelope.Get(block, "text"))
		return text == r.expectedText || !r.exact && strings.HasSuffix(text, r.expectedText)
	}
	return r.method == "initialize" && envelope.Get(result, "serverInfo") != nil
}

// caller is the MCP client of one channel. The product's client would ignore an unexpected response; this one
// fails on it. Every channel uses the same ids, so a response from a lost channel would match a request.
type caller struct {
	conn   channel.Conn
	lastID int
}

// outcomeCounts counts requests by outcome.
type outcomeCounts struct{ succeeded, unavailable, lost int }

// connectCaller dials the server's next channel and performs the handshake. It returns nil on failure.
func connectCaller(ctx context.Context, session *harness.Session, key string) (*caller, error) {
	conn, err := session.Dial(key)(ctx)
	if err != nil {
		return nil, err
	}
	c := &caller{conn: conn}
	result, err := c.exchangeBatch(ctx, request{method: "initialize", params: `{"protocolVersion":"2025-06-18"}`})
	if err == nil && result.succeeded == 0 {
		err = fmt.Errorf("%s/%s is unavailable", session.ID(), key)
	}
	if err == nil {
		err = channel.Send(conn, envelope.Request(nil, "notifications/initialized", []byte("{}")))
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return c, nil
}

// exchangeBatch sends the requests together, and reads until each has a response or the channel is lost.
func (c *caller) exchangeBatch(ctx context.Context, requests ...request) (result outcomeCounts, err error) {
	ctx, cancel := withTestTimeout(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.conn.Close() })()
	pending := c.sendBatch(requests)
	for len(pending) > 0 && err == nil {
		var frame []byte
		if frame, err = c.conn.Read(nil); err == nil {
			err = result.recordResponse(pending, frame)
		}
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %d requests got neither a result nor an error", errInvariant, len(pending))
	}
	result.lost = len(pending)
	return result, err
}

func (c *caller) sendBatch(requests []request) map[string]request {
	pending := map[string]request{}
	for _, r := range requests {
		c.lastID++
		id := strconv.Itoa(c.lastID)
		pending[id] = r
		_ = c.conn.Write(envelope.Request([]byte(id), r.method, []byte(r.params))) // after a failure, the next read fails too
	}
	_ = c.conn.Flush()
	return pending
}

func (o *outcomeCounts) recordResponse(pending map[string]request, frame []byte) error {
	message, err := envelope.Scan(frame)
	sentRequest, isPending := pending[string(message.ID)]
	switch {
	case err == nil && message.IsNotification():
		return nil
	case err != nil || !isPending:
		return fmt.Errorf("%w: no pending request matches %.300s", errInvariant, frame)
	case string(envelope.Get(message.Error, "code")) == strconv.Itoa(proto.CodeMCPUnavailable):
		o.unavailable++
	case sentRequest.matchesResult(message.Result):
		o.succeeded++
	default:
		return fmt.Errorf("%w: %.200s got the response %.300s", errInvariant, sentRequest.params, frame)
	}
	delete(pending, string(message.ID))
	return nil
}

// exchangeExpectingSuccess is exchangeBatch, but returns an error unless every request succeeds.
func (c *caller) exchangeExpectingSuccess(ctx context.Context, requests ...request) error {
	result, err := c.exchangeBatch(ctx, requests...)
	if err == nil && result.succeeded != len(requests) {
		err = fmt.Errorf("%d of %d requests found their server unavailable", result.unavailable, len(requests))
	}
	return err
}

// openSession assigns a session with a server for each key, and checks that each key is routed to its server.
func openSession(
	ctx context.Context, executor *harness.Executor, id string, keys []string, extraEntries ...proto.MCPServer,
) (*harness.Session, []*caller, error) {
	session, err := executor.NewSession(id, nil)
	if err != nil {
		return nil, nil, err
	}
	entries := slices.Clone(extraEntries)
	for _, key := range keys {
		entries = append(entries, newServerEntry(id, key))
	}
	if err := session.Assign(ctx, entries); err != nil {
		return nil, nil, err
	}
	callers := make([]*caller, len(keys))
	for i, key := range keys {
		callers[i], err = connectCaller(ctx, session, key)
		if err == nil {
			err = callers[i].exchangeExpectingSuccess(ctx, newIdentityRequest(id, key))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s/%s: %w", id, key, err)
		}
	}
	return session, callers, nil
}

func newBashCall(command string) harness.ToolCall {
	return harness.ToolCall{Tool: "bash", Input: fmt.Appendf(nil, `{"command":%q}`, command)}
}
