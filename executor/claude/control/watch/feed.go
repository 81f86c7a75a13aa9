package watch

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/internal/reconnect"
)

const (
	// maxDeltaFailures is the number of consecutive short-lived connections after which deltas are disabled.
	maxDeltaFailures = 3
	// outageThreshold is the number of consecutive short-lived connections after which an error is logged.
	outageThreshold = 5
)

// historyQuery requests the maximum page size, as the SDK's runner does.
var historyQuery = url.Values{"limit": {"1000"}}

// feedItem is one event, end-of-history marker or terminal error from a thread's feed.
type feedItem struct {
	thread     *thread
	event      []byte
	fromStream bool // event came from the stream, not the history
	caughtUp   bool // the history has been read to its end
	err        error
}

// runFeed delivers the history and then the stream of t, and reconnects until ctx is done or an error
// is permanent. The stream opens first, so no event is missed between the two.
func (w *watcher) runFeed(ctx context.Context, t *thread) {
	deliver := func(item feedItem) {
		item.thread = t
		select {
		case w.items <- item:
		case <-ctx.Done():
		}
	}
	useDeltas, failureCount, isReconnect := w.previews != nil, 0, false
	connect := func(ctx context.Context) reconnect.Result {
		if isReconnect {
			w.client.Log().Info("reconnecting", zap.String("session", w.session), zap.String("thread", t.id))
		}
		isReconnect = true
		startTime := time.Now()
		err := w.readThread(ctx, t, useDeltas, deliver)
		stable := time.Since(startTime) > api.StableDuration
		failureCount++
		if stable {
			failureCount = 0
		}
		if useDeltas && (api.Status(err) == http.StatusBadRequest || failureCount >= maxDeltaFailures) {
			w.client.Log().Warn("going on without previews", zap.String("thread", t.id), zap.Error(err))
			useDeltas = false
		} else if !api.IsTransient(err) {
			deliver(feedItem{err: err})
			return reconnect.Result{Final: true}
		}
		if failureCount == outageThreshold {
			w.client.Log().Error("cannot follow the session live; still trying", zap.String("thread", t.id), zap.Error(err))
		}
		return reconnect.Result{Err: err, Stable: stable, MinDelay: api.RetryAfter(err)}
	}
	loop := reconnect.Loop{Backoff: api.NewBackoff(), Connect: connect, OnRetry: w.client.LogRetry}
	_ = loop.Run(ctx) // nil, or the error of ctx
}

// readThread returns the error that ended the connection. It reads the history even if the stream fails to open.
func (w *watcher) readThread(ctx context.Context, t *thread, useDeltas bool, deliver func(feedItem)) error {
	path, query := api.Path("sessions", w.session, "events", "stream"), url.Values{}
	if t.id != "" {
		path = api.Path("sessions", w.session, "threads", t.id, "stream")
	}
	if useDeltas {
		query.Set("event_deltas[]", "agent.message")
	}
	stream, openErr := w.client.OpenStream(ctx, path, query)
	if openErr == nil {
		defer stream.Close()
	}
	for event, err := range api.List[json.RawMessage](ctx, w.client, w.historyPath(t), historyQuery) {
		if err != nil {
			return err
		}
		deliver(feedItem{event: event})
	}
	deliver(feedItem{caughtUp: true})
	if openErr != nil {
		return openErr
	}
	for {
		event, err := stream.Next()
		if err != nil {
			return err
		}
		deliver(feedItem{event: event, fromStream: true})
	}
}

func (w *watcher) historyPath(t *thread) string {
	if t.id == "" {
		return api.Path("sessions", w.session, "events")
	}
	return api.Path("sessions", w.session, "threads", t.id, "events")
}
