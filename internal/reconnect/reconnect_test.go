package reconnect_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/executord/executord/internal/reconnect"
	"github.com/executord/executord/test/support/assert"
)

func newBackoff() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: time.Minute}
}

func TestResultSelectsTheNextDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed := make(chan struct{})
		close(closed)
		results := []reconnect.Result{
			{}, {}, {Immediate: true}, {}, {Stable: true}, {MinDelay: time.Hour}, {Wake: closed}, {Err: io.EOF, Final: true},
		}
		var delays []time.Duration
		previous := time.Now()
		err := reconnect.Loop{Backoff: newBackoff(), Connect: func(context.Context) reconnect.Result {
			delays, previous = append(delays, time.Since(previous)), time.Now()
			return results[len(delays)-1]
		}}.Run(t.Context())
		assert.ErrorIs(t, err, io.EOF)
		assert.Equal(t, delays, []time.Duration{0, time.Second, 2 * time.Second, 0, 4 * time.Second, time.Second, time.Hour, 0})
	})
}

func TestCancellationEndsTheDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		start, dialErr := time.Now(), errors.New("dial failed")
		err := reconnect.Loop{
			Backoff: newBackoff(),
			Connect: func(context.Context) reconnect.Result { return reconnect.Result{Err: dialErr} },
			OnRetry: func(err error, delay time.Duration) {
				assert.ErrorIs(t, err, dialErr)
				assert.Equal(t, delay, time.Second)
				cancel()
			},
		}.Run(ctx)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, time.Since(start), 0)
	})
}
