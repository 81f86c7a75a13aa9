// Package reconnect is the retry loop of every long-lived connection and stream.
package reconnect

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Result describes how one connection attempt ended.
type Result struct {
	// Err is the reason that the attempt failed or the connection closed.
	Err error
	// Final ends the loop, which returns Err.
	Final bool
	// Stable resets the backoff: the connection lasted long enough to count as a success.
	Stable bool
	// Immediate starts the next attempt with no delay.
	Immediate bool
	// MinDelay is a lower bound on the next delay, such as a server's Retry-After.
	MinDelay time.Duration
	// Wake, if not nil, ends the next delay early when it becomes readable.
	Wake <-chan struct{}
}

// Loop calls Connect repeatedly, with a delay from Backoff between calls.
type Loop struct {
	Backoff backoff.BackOff
	// Connect opens one connection and blocks until it has closed.
	Connect func(ctx context.Context) Result
	// OnRetry, if not nil, is called before each delay.
	OnRetry func(err error, delay time.Duration)
}

// Run returns the Err of the first final Result, or ctx.Err() once ctx is done.
func (l Loop) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		result := l.Connect(ctx)
		if result.Final {
			return result.Err
		}
		if result.Stable {
			l.Backoff.Reset()
		}
		if result.Immediate || ctx.Err() != nil {
			continue
		}
		delay := max(l.Backoff.NextBackOff(), result.MinDelay)
		if l.OnRetry != nil {
			l.OnRetry(result.Err, delay)
		}
		select {
		case <-time.After(delay):
		case <-result.Wake:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
