package controlconn

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/executord/executord/proto"
)

const (
	// maxHeartbeatsInFlight is two, so that one slow or lost response does not expire the lease.
	maxHeartbeatsInFlight = 2
	// minKeepaliveInterval is the lower bound on the interval of heartbeats and of token refreshes.
	minKeepaliveInterval = 10 * time.Millisecond
)

func (c *Client) runHeartbeatLoop(ctx context.Context, conn *Conn, cancelConnection context.CancelCauseFunc) {
	var heartbeats sync.WaitGroup
	defer heartbeats.Wait()
	semaphore := make(chan struct{}, min(maxHeartbeatsInFlight, max(conn.registration.Limits.MaxInflightRequests-2, 1)))
	for sleepContext(ctx, conn.heartbeatInterval(), nil) {
		select {
		case semaphore <- struct{}{}:
		default:
			continue
		}
		heartbeats.Go(func() {
			defer func() { <-semaphore }()
			// A non-retryable error means that the control plane has no record of conn.
			if err := c.sendHeartbeat(ctx, conn); err != nil && !proto.IsRetryable(err) {
				cancelConnection(fmt.Errorf("heartbeat refused: %w", err))
			}
		})
	}
}

// heartbeatInterval returns the registered interval, capped at half of readTimeout so that a working
// connection does not time out.
func (c *Conn) heartbeatInterval() time.Duration {
	return max(min(c.registration.HeartbeatInterval.Duration(), c.readTimeout()/2), minKeepaliveInterval)
}

func (c *Client) sendHeartbeat(ctx context.Context, conn *Conn) error {
	ctx, cancel := context.WithTimeout(ctx, conn.readTimeout())
	defer cancel()
	params := proto.HeartbeatParams{ConnectionID: conn.registration.ConnectionID, ActiveSessions: c.config.Handler.ActiveSessions()}
	var result proto.HeartbeatResult
	sentAt := c.config.Clock.Now()
	if err := conn.peer.CallUrgent(ctx, proto.MethodHeartbeat, params, &result); err != nil {
		return err
	}
	if result.LeaseTTL > 0 {
		conn.leaseTTL.Store(int64(result.LeaseTTL.Duration()))
	}
	conn.drainFlag.Store(result.Drain)
	conn.mu.Lock()
	conn.ackedHeartbeatSentAt = sentAt.monotonic
	conn.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkLeaseExpiryLocked() // a response that was buffered during a suspend must not renew an expired lease
	if c.lease != nil {
		c.renewLeaseLocked(sentAt, time.Duration(conn.leaseTTL.Load()))
	}
	return nil
}
