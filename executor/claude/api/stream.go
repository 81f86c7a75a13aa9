package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"

	"github.com/executord/executord/proto/envelope"
)

// streamIdleTimeout closes a stream whose connection may be half-open. Reopening a healthy stream loses no event.
const streamIdleTimeout = 2 * time.Minute

// StableDuration is how long a stream must stay open for its reconnect backoff to be reset.
const StableDuration = 10 * time.Second

// Stream is an open event stream. It is not safe for concurrent use.
type Stream struct {
	decoder   ssestream.Decoder
	idleTimer *time.Timer
	ctx       context.Context
	cancel    context.CancelCauseFunc
}

// OpenStream makes one attempt to open a stream. It returns after the service has accepted the
// request, so a subsequent List and the stream together cover every event.
func (c *Client) OpenStream(ctx context.Context, path string, query url.Values) (*Stream, error) {
	s := &Stream{}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.idleTimer = time.AfterFunc(streamIdleTimeout, func() {
		s.cancel(transportError{fmt.Errorf("the stream received no data for %v", streamIdleTimeout)})
	})
	defer s.idleTimer.Stop()
	var res *http.Response
	if err := c.execute(s.ctx, Request{Method: http.MethodGet, Path: path, Query: query}, &res); err != nil {
		err = cmp.Or(context.Cause(s.ctx), err)
		s.cancel(nil)
		return nil, err
	}
	s.decoder = ssestream.NewDecoder(res)
	return s, nil
}

// Next returns the next event as valid JSON, which the caller may retain. The end of the stream is
// a transient error, unless the stream's context is done.
func (s *Stream) Next() ([]byte, error) {
	defer s.idleTimer.Stop()
	for s.idleTimer.Reset(streamIdleTimeout); s.decoder.Next(); s.idleTimer.Reset(streamIdleTimeout) {
		event := s.decoder.Event()
		data := bytes.TrimSpace(event.Data)
		switch {
		case event.Type == "ping" || len(data) == 0:
		case !envelope.Valid(data):
			return nil, transportError{errors.New("the stream sent an event that is not JSON")}
		case event.Type == "error":
			streamErr := envelope.Decode[streamError](data)
			return nil, transportError{fmt.Errorf("the stream failed: %s", streamErr.Error.Message)}
		default:
			return bytes.Clone(data), nil
		}
	}
	return nil, cmp.Or[error](context.Cause(s.ctx), transportError{fmt.Errorf("the stream ended: %w", cmp.Or(s.decoder.Err(), io.EOF))})
}

// streamError is the data of an "error" event.
type streamError struct {
	Error struct {
		Message string `json:"message"`
	} `json:"error"`
}

// Close releases the connection. To interrupt Next, cancel the stream's context instead.
func (s *Stream) Close() {
	s.cancel(nil)
	s.decoder.Close()
}
