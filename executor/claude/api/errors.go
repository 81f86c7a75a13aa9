package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/cenkalti/backoff/v7"
	"go.uber.org/zap"

	"github.com/executord/executord/executor/outbound"
	"github.com/executord/executord/secrets"
)

const (
	maxAttempts   = 6
	maxRetryAfter = 2 * time.Minute
)

// Error is a response with a status of 400 or more.
type Error struct {
	Status     int
	Type       string // such as not_found_error
	Message    string
	RequestID  string
	RetryAfter time.Duration // zero if the response has no Retry-After header
	Body       []byte        // the raw body, which has details for some errors

	keyName string
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s (HTTP %d", cmp.Or(e.Message, http.StatusText(e.Status)), e.Status)
	if e.RequestID != "" {
		text += ", request " + e.RequestID
	}
	if IsAuthError(e) {
		return fmt.Sprintf("the service refused %s: %s); check that the key is current and of the right kind and workspace", e.keyName, text)
	}
	return text + ")"
}

// InvalidError is invalid user input, detected before any change was made.
type InvalidError struct{ error }

func (e InvalidError) Unwrap() error { return e.error }

// Invalidf returns an InvalidError.
func Invalidf(format string, args ...any) error { return InvalidError{fmt.Errorf(format, args...)} }

// transportError is the error of a request that received no complete response.
type transportError struct{ error }

func (e transportError) Unwrap() error { return e.error }

// WrapError converts an SDK error to an error type of this package. It returns nil for nil.
func (c *Client) WrapError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	response, ok := errors.AsType[*anthropic.Error](err)
	if !ok {
		if hopErr, ok := errors.AsType[*outbound.HopError](err); ok {
			return transportError{hopErr}
		}
		return transportError{fmt.Errorf("no reply from the service: %w", err)}
	}
	e := &Error{Status: response.StatusCode, Type: string(response.Type()), Message: response.Message,
		RequestID: response.RequestID, Body: []byte(response.RawJSON()), keyName: c.options.KeyName}
	if key := c.options.Key.Reveal(); key != "" {
		e.Message = strings.ReplaceAll(e.Message, key, secrets.Mask(e.keyName)) // a proxy may echo the key
	}
	if response.Response != nil {
		if seconds, err := strconv.ParseFloat(response.Response.Header.Get("Retry-After"), 64); err == nil && seconds > 0 {
			e.RetryAfter = time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
		}
	}
	return e
}

// Status returns the HTTP status of the Error that err wraps, or 0.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// IsAuthError reports whether the service rejected the credential.
func IsAuthError(err error) bool {
	return Status(err) == http.StatusUnauthorized || Status(err) == http.StatusForbidden
}

// IsInvalid reports whether the request failed validation, locally or at the service.
func IsInvalid(err error) bool {
	switch Status(err) {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	}
	return errors.As(err, new(InvalidError))
}

// IsTransient reports whether a retry of the request may succeed.
func IsTransient(err error) bool {
	switch Status(err) {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return Status(err) >= 500 || errors.As(err, new(transportError))
}

// IsAmbiguous reports whether the failed request may have taken effect.
func IsAmbiguous(err error) bool {
	if status := Status(err); status != 0 {
		return status >= 500 || status == http.StatusRequestTimeout
	}
	return err != nil && !errors.As(err, new(*outbound.HopError))
}

// NewBackoff returns the retry delays: 250 ms, doubling up to 15 s, with jitter.
func NewBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 250 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 15 * time.Second,
	}
}

// WaitForRetry sleeps for the next of delays, or for the Retry-After of cause if that is longer.
// It returns an error only when ctx is done.
func (c *Client) WaitForRetry(ctx context.Context, delays backoff.BackOff, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	delay := max(delays.NextBackOff(), RetryAfter(cause))
	c.LogRetry(cause, delay)
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// RetryAfter returns the Retry-After delay of the Error that err wraps, or 0.
func RetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.RetryAfter
	}
	return 0
}

// LogRetry logs that a request that failed with cause is retried after delay.
func (c *Client) LogRetry(cause error, delay time.Duration) {
	c.options.Log.Warn("retrying", zap.Duration("after", delay), zap.Int("status", Status(cause)), zap.NamedError("cause", cause))
}

// Retry calls attempt until its error is not transient, at most maxAttempts times.
func (c *Client) Retry(ctx context.Context, attempt func() error) error {
	delays := NewBackoff()
	for n := 1; ; n++ {
		err := attempt()
		if !IsTransient(err) || n == maxAttempts {
			return err
		}
		if ctxErr := c.WaitForRetry(ctx, delays, err); ctxErr != nil {
			return ctxErr
		}
	}
}
