package controlconn

import (
	"time"

	"github.com/cenkalti/backoff/v7"
)

// RetryPolicy bounds the delays between attempts. Delays double, and each has jitter, including the first.
type RetryPolicy struct{ MinDelay, MaxDelay time.Duration }

var (
	defaultReconnectPolicy = RetryPolicy{MinDelay: time.Second, MaxDelay: 30 * time.Second}
	resendPolicy           = RetryPolicy{MinDelay: 200 * time.Millisecond, MaxDelay: 10 * time.Second}
)

// NewBackoff returns a new delay sequence for p.
func (p RetryPolicy) NewBackoff() *backoff.ExponentialBackOff {
	// The intervals are scaled so that 20% jitter keeps each delay between MinDelay and MaxDelay.
	return &backoff.ExponentialBackOff{
		InitialInterval:     p.MinDelay * 5 / 4,
		MaxInterval:         p.MaxDelay * 5 / 6,
		RandomizationFactor: 0.2,
		Multiplier:          2,
	}
}
