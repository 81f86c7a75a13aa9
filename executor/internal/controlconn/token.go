package controlconn

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/outbound"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/secrets"
)

// minRefreshRetryDelay is the shortest delay before a failed refresh is retried within the token's lifetime.
const minRefreshRetryDelay = 125 * time.Millisecond

// TokenSource supplies the tokens that connections are dialled with. It must be safe for concurrent use.
type TokenSource interface {
	// Token returns a token that is not yet due for refresh.
	Token(ctx context.Context) (Token, error)
	// Invalidate discards the cached token, so that the next call to Token obtains a new one.
	Invalidate()
	// StatusError converts an HTTP error response of the control plane to an error. The error wraps
	// ErrRefused if the credential was rejected.
	StatusError(response *http.Response) error
}

// Token is a short-lived bearer token.
type Token struct {
	ExecutorID string
	Value      secrets.Value
	URL        string   // the WebSocket URL to dial
	Channels   []string // the channel types that the token may open
	Lifetime   time.Duration
	IssuedAt   ClockReading
}

// TimeUntilRefresh returns the time from now until 70% of t's lifetime has elapsed.
func (t Token) TimeUntilRefresh(now ClockReading) time.Duration {
	return t.Lifetime/10*7 - now.since(t.IssuedAt)
}

// AllowsMCP reports whether t may open MCP channels.
func (t Token) AllowsMCP() bool { return slices.Contains(t.Channels, proto.ChannelMCP) }

// runTokenRefreshLoop replaces conn's token before it expires. A control plane that does not support
// refresh closes conn with 4001 at the expiry, and the next connection resumes the sessions.
func (c *Client) runTokenRefreshLoop(ctx context.Context, conn *Conn) {
	if conn.protocol != proto.V11 {
		return
	}
	currentToken := conn.token
	delay := currentToken.TimeUntilRefresh(c.config.Clock.Now())
	for sleepContext(ctx, max(delay, minKeepaliveInterval), nil) {
		newToken, err := c.refreshToken(ctx, conn)
		switch code := proto.ErrorCode(err); {
		case err == nil:
			currentToken, delay = newToken, newToken.TimeUntilRefresh(c.config.Clock.Now())
		case code == proto.CodeMethodNotFound, code == proto.CodeCapabilityUnavailable, ctx.Err() != nil:
			return
		default:
			if code != 0 && !proto.IsRetryable(err) {
				c.config.Tokens.Invalidate()
			}
			delay = (currentToken.Lifetime - c.config.Clock.Now().since(currentToken.IssuedAt)) / 2
			if delay < minRefreshRetryDelay {
				delay = conn.heartbeatInterval() + time.Second // the token has expired, but conn is still open
			}
			c.config.Log.Warn("token refresh failed", zap.Error(err), zap.Duration("retry_in", delay))
		}
	}
}

func (c *Client) refreshToken(ctx context.Context, conn *Conn) (Token, error) {
	token, err := c.config.Tokens.Token(ctx)
	if err != nil {
		return token, err
	}
	ctx, cancel := outbound.WithHandshakeTimeout(ctx)
	defer cancel()
	return token, conn.peer.CallUrgent(ctx, proto.MethodTokenRefresh, proto.TokenRefreshParams{Token: token.Value.Reveal()}, nil)
}
