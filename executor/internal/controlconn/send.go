package controlconn

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/rpc"
)

var errNotAccepted = errors.New("the control plane responded with accepted: false")

// Deliver sends a request whose result is {accepted}, and resends it across reconnects until it is
// accepted, so the control plane may receive it more than once. It returns nil, a non-retryable
// *proto.Error, or ctx.Err(). It does not detect that Run has returned: the caller must then cancel ctx.
func (c *Client) Deliver(ctx context.Context, method string, params any) error {
	backoff := resendPolicy.NewBackoff()
	for {
		conn, nextRegistration := c.Current()
		err := rpc.ErrClosed
		if conn != nil {
			err = conn.sendOnce(ctx, method, params)
		}
		switch {
		case !proto.IsRetryable(err):
			return err
		case errors.Is(err, rpc.ErrClosed):
			select {
			case <-nextRegistration:
			case <-ctx.Done():
			}
		default:
			c.config.Log.Debug("resending", zap.String("method", method), zap.Error(err))
			sleepContext(ctx, backoff.NextBackOff(), nextRegistration)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// sendOnce makes one attempt of Deliver.
func (c *Conn) sendOnce(ctx context.Context, method string, params any) error {
	ctx, cancel := context.WithTimeout(ctx, c.readTimeout())
	defer cancel()
	result := proto.AcceptedResult{Accepted: true} // a result that omits accepted is not a rejection
	if err := c.peer.Call(ctx, method, params, &result); err != nil {
		return err
	}
	if !result.Accepted {
		return errNotAccepted
	}
	return nil
}

// Notify queues a notification on the current connection. While disconnected it returns rpc.ErrClosed.
func (c *Client) Notify(ctx context.Context, method string, params any) error {
	conn, _ := c.Current()
	if conn == nil {
		return rpc.ErrClosed
	}
	return conn.Notify(ctx, method, params)
}
