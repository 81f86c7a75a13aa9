package client

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/executord/executord/internal/reconnect"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/proto/mcp"
)

const (
	maxSubscriptions = 512
	// acknowledgeTimeout bounds how long a caller waits for a subscription's acknowledgement.
	acknowledgeTimeout = 250 * time.Millisecond
)

type resourceParams struct {
	URI string `json:"uri"`
}

type setLevelParams struct {
	Level jsontext.Value `json:"level"`
}

type listenParams struct {
	Notifications notificationFilter `json:"notifications"`
}

// notificationFilter selects the notifications of a subscriptions/listen request.
type notificationFilter struct {
	ToolsListChanged      bool     `json:"toolsListChanged,omitzero"`
	PromptsListChanged    bool     `json:"promptsListChanged,omitzero"`
	ResourcesListChanged  bool     `json:"resourcesListChanged,omitzero"`
	ResourceSubscriptions []string `json:"resourceSubscriptions,omitzero"`
}

type acknowledgedParams struct {
	Meta map[string]jsontext.Value `json:"_meta"`
}

// restoreState subscribes a new connection to list changes, and restores the previous connection's
// log level and resource subscriptions. Errors are ignored, since other requests work without these.
func (s *session) restoreState(ctx context.Context) {
	c := s.client
	c.mu.Lock()
	level, uris := c.logLevel, slices.Sorted(maps.Keys(c.subscribedURIs))
	c.mu.Unlock()
	if s.info.IsStateless() {
		s.subscribeToLists(ctx)
	}
	opts := RequestOptions{Timeout: c.opts.ProbeTimeout}
	if level != nil {
		_, _ = s.requestStatefulMethod(ctx, mcp.MethodSetLogLevel, envelope.Marshal(setLevelParams{Level: level}), opts)
	}
	for _, uri := range uris {
		_, _ = s.requestStatefulMethod(ctx, mcp.MethodSubscribeResource, envelope.Marshal(resourceParams{URI: uri}), opts)
	}
}

// requestStatefulMethod sends a method that only the stateful versions have, or emulates it for
// a stateless server, and records its effect for the next connection.
func (s *session) requestStatefulMethod(ctx context.Context, method string, params []byte, opts RequestOptions) (result []byte, err error) {
	c, uri := s.client, envelope.Decode[resourceParams](params).URI
	c.mu.Lock()
	atLimit := len(c.subscribedURIs) >= maxSubscriptions && !c.subscribedURIs[uri]
	c.mu.Unlock()
	result = []byte("{}")
	switch {
	case method == mcp.MethodSubscribeResource && atLimit:
		err = fmt.Errorf("over the limit of %d resource subscriptions to one server", maxSubscriptions)
	case !s.info.IsStateless():
		var resp response
		resp, err = s.roundTrip(ctx, method, params, opts)
		result = resp.result
	case method == mcp.MethodSubscribeResource:
		err = s.subscribeToResource(ctx, uri)
	case method == mcp.MethodUnsubscribeResource:
		s.cancelSubscription(uri)
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch method {
	case mcp.MethodSetLogLevel:
		c.logLevel = envelope.Decode[setLevelParams](params).Level
	case mcp.MethodSubscribeResource:
		c.subscribedURIs[uri] = true
	case mcp.MethodUnsubscribeResource:
		delete(c.subscribedURIs, uri)
	}
	return result, nil
}

func (s *session) subscribeToLists(ctx context.Context) {
	var methods []string
	selectList := func(capability string) bool {
		supported := s.info.HasCapability(capability, "listChanged")
		if supported {
			methods = append(methods, mcp.ListChangedMethod(capability))
		}
		return supported
	}
	filter := notificationFilter{
		ToolsListChanged:     selectList("tools"),
		PromptsListChanged:   selectList("prompts"),
		ResourcesListChanged: selectList("resources"),
	}
	if len(methods) == 0 {
		return
	}
	_ = s.startSubscription(ctx, s.ctx, filter, func() { // list requests work without the subscription
		for _, method := range methods {
			s.client.emitNotification(method, nil)
		}
	})
}

func (s *session) subscribeToResource(ctx context.Context, uri string) error {
	if !s.info.HasCapability("resources", "subscribe") {
		return &Error{Code: mcp.CodeMethodNotFound, Message: "the server offers no resource subscriptions"}
	}
	s.mu.Lock()
	if s.resourceSubscriptions[uri] != nil {
		s.mu.Unlock()
		return nil
	}
	subscriptionCtx, cancel := context.WithCancel(s.ctx)
	s.resourceSubscriptions[uri] = cancel
	s.mu.Unlock()
	err := s.startSubscription(ctx, subscriptionCtx, notificationFilter{ResourceSubscriptions: []string{uri}}, func() {
		s.client.emitNotification(mcp.NotificationResourceUpdated, envelope.Marshal(resourceParams{URI: uri}))
	})
	if err != nil {
		s.cancelSubscription(uri)
	}
	return err
}

func (s *session) cancelSubscription(uri string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.resourceSubscriptions[uri]; cancel != nil {
		cancel()
		delete(s.resourceSubscriptions, uri)
	}
}

// startSubscription keeps a subscriptions/listen request open until subscriptionCtx is done. It returns
// once the first request is acknowledged or rejected, so that the caller's next read misses no change,
// or after acknowledgeTimeout. onResume is called when changes may have been missed: after each
// resubscription, and after an acknowledgement that arrives later than the timeout.
func (s *session) startSubscription(ctx, subscriptionCtx context.Context, filter notificationFilter, onResume func()) error {
	params := envelope.Marshal(listenParams{Notifications: filter})
	firstResult := make(chan error)
	waitCtx, cancelWait := context.WithTimeout(ctx, acknowledgeTimeout)
	defer cancelWait()
	reportResult := func(err error) (delivered bool) {
		select {
		case firstResult <- err:
			return true
		case <-waitCtx.Done():
			return false
		}
	}
	retryBackoff, isFirstAttempt := backoff.NewExponentialBackOff(), true
	loop := reconnect.Loop{Backoff: retryBackoff, Connect: func(ctx context.Context) reconnect.Result {
		startTime := time.Now()
		err := s.runListenRequest(ctx, params, func() {
			if !isFirstAttempt || !reportResult(nil) {
				onResume()
			}
		})
		if isFirstAttempt {
			isFirstAttempt = false
			reportResult(err)
		}
		// A server restart ends the request with no error or with CodeMCPUnavailable. Any other error is final.
		return reconnect.Result{
			Err:    err,
			Final:  err != nil && !HasCode(err, proto.CodeMCPUnavailable),
			Stable: time.Since(startTime) > retryBackoff.MaxInterval,
		}
	}}
	s.client.startTask(func() { reportResult(loop.Run(subscriptionCtx)) })
	select {
	case err := <-firstResult:
		return err
	case <-waitCtx.Done():
		return ctx.Err()
	}
}

func (s *session) runListenRequest(subscriptionCtx context.Context, params []byte, onAcknowledged func()) error {
	call, err := s.startCall(subscriptionCtx, mcp.MethodListen, params, true, false)
	if err != nil {
		return err
	}
	for {
		select {
		case <-call.progressReady:
			onAcknowledged()
		case <-call.done:
			return call.err
		case <-subscriptionCtx.Done():
			s.cancelCall(call, errors.New("no longer subscribed"))
			return subscriptionCtx.Err()
		}
	}
}
