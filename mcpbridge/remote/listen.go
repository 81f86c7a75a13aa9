package remote

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/executord/executord/internal/reconnect"
)

var errNotEventStream = errors.New("the response to GET is not an event stream")

// listenStream is a session's GET stream, on which the server sends messages that belong to no request.
// It does not use the SDK, which opens this stream only for its own client, which decodes every payload.
type listenStream struct {
	conn    *conn
	session *session
	// The caller delays its first request until waitCtx is done. A stream that opens later may have
	// missed a list change.
	waitCtx    context.Context
	cancelWait context.CancelFunc

	backoff     *backoff.ExponentialBackOff
	hasOpened   bool
	lastEventID string // sent as Last-Event-ID to resume the stream; may be empty
}

// runListenStream keeps the GET stream of s open until s is replaced or c is closed.
// It returns early if the server does not offer the stream.
func (c *conn) runListenStream(waitCtx context.Context, cancelWait context.CancelFunc, s *session) {
	stream := &listenStream{conn: c, session: s, waitCtx: waitCtx, cancelWait: cancelWait, backoff: backoff.NewExponentialBackOff()}
	_ = reconnect.Loop{Backoff: stream.backoff, Connect: stream.connect}.Run(s.ctx) // requests work without the stream
}

// connect sends one GET request and blocks until its stream ends.
func (l *listenStream) connect(ctx context.Context) reconnect.Result {
	startTime, resumeID := time.Now(), l.lastEventID
	x := newExchange(l.session)
	retryDelay, err := l.receiveEvents(ctx, x)
	err = x.classifyError(err)
	l.cancelWait()
	if !l.hasOpened && x.hasFinalStatus() {
		return reconnect.Result{Err: err, Final: true}
	}
	// An error status for a resumed stream may concern only resumeID, so the next attempt, without it, decides.
	if resumeID == "" && l.session.id != "" && isSessionExpired(err) {
		if _, err := l.conn.renewSession(l.conn.ctx, l.session); err == nil {
			return reconnect.Result{Final: true} // the new session has its own stream
		}
	}
	hasAdvanced := l.lastEventID != "" && l.lastEventID != resumeID
	return reconnect.Result{Err: err, MinDelay: retryDelay, Stable: hasAdvanced || time.Since(startTime) > l.backoff.MaxInterval}
}

// receiveEvents opens the stream and forwards its messages until it ends. retryDelay is the server's last
// retry field, or 0. It clears lastEventID if resuming from there would fail again.
func (l *listenStream) receiveEvents(ctx context.Context, x *exchange) (retryDelay time.Duration, err error) {
	resp, err := l.sendGET(ctx, x)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 || !isEventStream(resp) {
		l.lastEventID = ""
		return 0, errNotEventStream
	}
	l.hasOpened = true
	if l.waitCtx.Err() != nil {
		l.conn.notifyListsChanged(l.session)
	}
	l.cancelWait()

	events := newEventReader(resp.Body, l.conn.endpoint.MaxMessageBytes)
	for {
		event, err := events.readEvent()
		if errors.Is(err, errTooLarge) {
			l.lastEventID = ""
		}
		if err != nil {
			return retryDelay, err
		}
		if event.id != "" {
			l.lastEventID = event.id
		}
		if event.retryDelay > 0 {
			retryDelay = event.retryDelay
		}
		if !event.isMessage() {
			continue
		}
		msg, err := jsonrpc.DecodeMessage(event.data)
		if err != nil {
			l.lastEventID = ""
			return retryDelay, err
		}
		l.conn.forwardMessage(msg)
	}
}

func (l *listenStream) sendGET(ctx context.Context, x *exchange) (*http.Response, error) {
	req, err := http.NewRequestWithContext(context.WithValue(ctx, exchangeKey{}, x), http.MethodGet, l.conn.endpoint.URL, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", eventStreamType)
	if l.lastEventID != "" {
		req.Header.Set("Last-Event-ID", l.lastEventID)
	}
	return l.conn.httpClient.Do(req)
}
