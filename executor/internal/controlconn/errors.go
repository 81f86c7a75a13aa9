package controlconn

import (
	"errors"
	"fmt"

	"github.com/coder/websocket"

	"github.com/executord/executord/proto"
)

// The errors that end Client.Run.
var (
	// ErrRefused is an HTTP 401 or 403 that clock skew does not explain.
	ErrRefused = errors.New("the credential was refused")
	// ErrEvicted is a WebSocket close with code 4003 or 4004.
	ErrEvicted = errors.New("the control plane closed the connection permanently")
	// ErrCloseRequested is an executor.close from the control plane.
	ErrCloseRequested = errors.New("the control plane sent executor.close")
)

// toEvictionError returns an error that wraps ErrEvicted if err, the cause of a disconnect, is an
// eviction. Otherwise it returns nil.
func toEvictionError(err error) error {
	switch code := websocket.CloseStatus(err); {
	case code == proto.CloseSuperseded:
		return fmt.Errorf("%w (4004): another executor connected with the same credential; give each daemon its own", ErrEvicted)
	case code == proto.CloseProtocolMismatch, proto.ErrorCode(err) == proto.CodeUnsupportedProtocol:
		return fmt.Errorf("%w (4003): it supports neither %s nor %s; upgrade executord", ErrEvicted, proto.V11, proto.V1)
	}
	return nil
}
