package remote

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/proto/mcp"
)

const (
	// streamOpenTimeout bounds how long the first request waits for the GET stream to open.
	// A server may delay its response headers until its first event.
	streamOpenTimeout = 500 * time.Millisecond
	deleteTimeout     = 2 * time.Second
	maxReplayRequests = 1024
)

type initializeResult struct {
	ProtocolVersion string                    `json:"protocolVersion"`
	Capabilities    map[string]jsontext.Value `json:"capabilities"`
}

type resourceParams struct {
	URI jsontext.Value `json:"uri"`
}

// session is the result of a stateful initialize. It is immutable.
type session struct {
	initializeRequest *jsonrpc.Request
	id                string // empty if the server assigns no session id
	version           string
	capabilities      map[string]jsontext.Value
	ctx               context.Context // cancelled when the session is replaced
	cancel            context.CancelFunc
}

func (c *conn) currentSession() *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session
}

func (c *conn) setSession(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil {
		c.session.cancel()
	}
	c.session = s
}

// sendRequest sends one of the caller's requests, renewing an expired session once. Its results are those of runExchange.
func (c *conn) sendRequest(ctx context.Context, request *jsonrpc.Request) ([]byte, error) {
	if request.Method == mcp.MethodInitialize {
		return c.initialize(ctx, request)
	}
	s := c.currentSession()
	if s == nil && (request.Method == mcp.MethodListTools || request.Method == mcp.MethodCallTool) {
		return c.callWithParamHeaders(ctx, request)
	}
	result, err := c.runExchange(ctx, newExchange(s), request)
	if s != nil && s.id != "" && isSessionExpired(err) { // the request did not run, so a retry is safe
		s, err = c.renewSession(ctx, s)
		if err == nil {
			result, err = c.runExchange(ctx, newExchange(s), request)
		}
	}
	if err == nil {
		c.recordForReplay(request)
	}
	return result, err
}

func (c *conn) recordForReplay(request *jsonrpc.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch request.Method {
	case mcp.MethodUnsubscribeResource:
		delete(c.replayRequests, string(envelope.Decode[resourceParams](request.Params).URI))
	case mcp.MethodSubscribeResource, mcp.MethodSetLogLevel:
		if len(c.replayRequests) < maxReplayRequests {
			c.replayRequests[string(envelope.Decode[resourceParams](request.Params).URI)] = request
		}
	}
}

func (c *conn) initialize(ctx context.Context, initializeRequest *jsonrpc.Request) ([]byte, error) {
	s, result, err := c.openSession(ctx, initializeRequest)
	if s != nil {
		c.setSession(s)
	}
	if !shouldTrySSE(err) {
		return result, err
	}
	if c.openSSE(ctx) != nil {
		return nil, err // the Streamable HTTP error is more informative
	}
	return c.runExchange(ctx, newExchange(nil), initializeRequest)
}

func (c *conn) openSession(ctx context.Context, initializeRequest *jsonrpc.Request) (*session, []byte, error) {
	x := newExchange(nil)
	result, err := c.runExchange(ctx, x, initializeRequest)
	if result == nil {
		return nil, nil, err
	}
	fields := envelope.Decode[initializeResult](result)
	s := &session{initializeRequest: initializeRequest, id: x.sessionID, version: fields.ProtocolVersion, capabilities: fields.Capabilities}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	return s, result, nil
}

// completeHandshake sends notifications/initialized and, if s is not nil, opens its GET stream.
func (c *conn) completeHandshake(ctx context.Context, s *session) {
	c.sendAndDiscard(ctx, s, &jsonrpc.Request{Method: mcp.NotificationInitialized})
	if s == nil {
		return
	}
	waitCtx, cancelWait := context.WithTimeout(ctx, streamOpenTimeout)
	defer cancelWait()
	c.startTask(func() { c.runListenStream(waitCtx, cancelWait, s) })
	<-waitCtx.Done()
}

// renewSession replaces expired, a session that the server no longer has. Concurrent callers
// share one renewal.
func (c *conn) renewSession(ctx context.Context, expired *session) (*session, error) {
	select {
	case c.renewSemaphore <- struct{}{}:
		defer func() { <-c.renewSemaphore }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s := c.currentSession(); s != expired {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, controlTimeout) // derived from c.ctx, since other requests share the result
	defer cancel()
	s, _, err := c.openSession(ctx, expired.initializeRequest)
	if err != nil {
		return nil, err
	}
	c.completeHandshake(ctx, s)
	c.mu.Lock()
	requests := slices.Collect(maps.Values(c.replayRequests))
	c.mu.Unlock()
	for _, request := range requests {
		c.sendAndDiscard(ctx, s, request)
	}
	c.setSession(s)
	c.notifyListsChanged(s) // the server may have been upgraded
	return s, nil
}

// notifyListsChanged delivers a list_changed notification for each list capability of s.
func (c *conn) notifyListsChanged(s *session) {
	for _, capability := range []string{"tools", "prompts", "resources"} {
		if s.capabilities[capability] != nil {
			c.deliverMessage(envelope.Request(nil, mcp.ListChangedMethod(capability), nil))
		}
	}
}

// deleteSession sends DELETE for the current session. If that fails, the session expires on the server.
func (c *conn) deleteSession() {
	s := c.currentSession()
	if s == nil || s.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), exchangeKey{}, newExchange(s)), deleteTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodDelete, c.endpoint.URL, nil)
	if err != nil {
		return
	}
	if resp, err := c.httpClient.Do(req); err == nil {
		resp.Body.Close()
	}
}

// openSSE switches c to the HTTP+SSE transport. There the session lasts as long as the
// event stream, so c is closed when the stream ends.
func (c *conn) openSSE(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, exchangeKey{}, newExchange(nil)), controlTimeout)
	defer cancel()
	sseTransport := sdk.SSEClientTransport{Endpoint: c.endpoint.URL, HTTPClient: c.httpClient, MaxEventSize: c.endpoint.MaxMessageBytes}
	stream, err := sseTransport.Connect(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil || c.sse != nil {
		return errors.Join(c.ctx.Err(), stream.Close())
	}
	c.sse = stream
	c.tasks.Go(func() {
		defer stream.Close()
		for {
			msg, err := stream.Read(c.ctx)
			if err != nil {
				c.cancel(fmt.Errorf("the event stream of %s ended, or carried a message that is not JSON-RPC or is over %d bytes",
					formatOrigin(c.url), c.endpoint.MaxMessageBytes))
				return
			}
			c.forwardMessage(msg)
		}
	})
	return nil
}
