package mcpbridge

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestQueuedAndNewRequestsFailAfterLeaseExpiry(t *testing.T) {
	var isExpired atomic.Bool
	launch := make(chan Launch, 1)
	f := newFixture(t, Config{
		Launch: func(ctx context.Context, stderr io.Writer) (Child, error) {
			return testkit.Receive(t, launch)(ctx, stderr)
		},
		CheckLease: func() error {
			if isExpired.Load() {
				return errors.New("the lease expired")
			}
			return nil
		},
	})
	c := f.connect().callTool(1, "pid", "")
	testkit.WaitUntil(t, "the request is queued", func() bool { return f.Status().Pending == 1 })
	isExpired.Store(true)
	launch <- f.newLaunch()
	c.expectError(1, proto.CodeLeaseExpired, "the lease expired")
	c.callTool(2, "pid", "").expectError(2, proto.CodeLeaseExpired, "the lease expired")
	assert.Equal(t, testkit.Receive(t, f.calls).Outcome, OutcomeRefused)
}
