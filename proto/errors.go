package proto

import (
	"errors"
	"fmt"

	"github.com/executord/executord/proto/mcp"
)

// The error codes of the control channel. The first five are standard JSON-RPC, which MCP shares.
const (
	CodeParseError     = mcp.CodeParseError
	CodeInvalidRequest = mcp.CodeInvalidRequest
	CodeMethodNotFound = mcp.CodeMethodNotFound
	CodeInvalidParams  = mcp.CodeInvalidParams
	CodeInternalError  = mcp.CodeInternalError

	CodeUnauthorized          = -32000
	CodeForbidden             = -32001
	CodeNotFound              = -32002
	CodeLeaseExpired          = -32003
	CodeTimeout               = -32004
	CodeCanceled              = -32005
	CodePayloadTooLarge       = -32006
	CodeSessionNotActive      = -32007
	CodeMCPUnavailable        = -32008
	CodeExecutorBusy          = -32009
	CodeUnsupportedProtocol   = -32010
	CodeResourceUnavailable   = -32011
	CodeCapabilityUnavailable = -32012
	CodeConflict              = -32013
)

// Error is an error response: a definite rejection, unlike a timeout or a lost connection.
// Match on Code; Message is free text.
type Error struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Data    ErrorData `json:"data,omitzero"`
}

// ErrorData is the optional data member of an Error.
type ErrorData struct {
	Retryable    bool   `json:"retryable,omitempty"`
	Detail       string `json:"detail,omitempty"`
	Capability   string `json:"capability,omitempty"`
	Reason       string `json:"reason,omitempty"`
	TerminalCode string `json:"terminal_code,omitempty"`
}

// Errorf returns an error response with code and a formatted message.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// NewBusyError returns a retryable CodeExecutorBusy error.
func NewBusyError(format string, args ...any) *Error {
	return Errorf(CodeExecutorBusy, format, args...).WithData(ErrorData{Retryable: true})
}

// NewCapabilityError returns the error for a request that needs a capability which was not advertised.
func NewCapabilityError(capability string) *Error {
	return Errorf(CodeCapabilityUnavailable, "this executor does not offer %s", capability).
		WithData(ErrorData{Capability: capability})
}

// WithData sets e.Data and returns e.
func (e *Error) WithData(data ErrorData) *Error {
	e.Data = data
	return e
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%d)", e.Message, e.Code) }

// ErrorCode returns the code of the *Error in err's chain, or 0 if there is none.
func ErrorCode(err error) int {
	if rpcErr, ok := errors.AsType[*Error](err); ok {
		return rpcErr.Code
	}
	return 0
}

// IsRetryable reports whether a request that failed with err may be retried: it got no response,
// or the error response is transient.
func IsRetryable(err error) bool {
	rpcErr, ok := errors.AsType[*Error](err)
	if !ok {
		return err != nil
	}
	return rpcErr.Data.Retryable || rpcErr.Code == CodeExecutorBusy || rpcErr.Code == CodeTimeout
}
