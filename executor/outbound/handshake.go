package outbound

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/executord/executord/secrets"
)

const handshakeTimeout = 10 * time.Second

// WithHandshakeTimeout returns a context that bounds one step of connecting, such as a token exchange,
// a WebSocket upgrade or a registration.
func WithHandshakeTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no response within %s", handshakeTimeout))
}

// NewBearerHeader returns request headers with token as the bearer token in Authorization.
func NewBearerHeader(token secrets.Value) http.Header {
	return http.Header{"Authorization": {"Bearer " + token.Reveal()}}
}
