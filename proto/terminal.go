package proto

// The terminal methods, all from H to E. For an attach, E dials a separate WebSocket with
// TerminalSubprotocol.
const (
	MethodTerminalOpen   = "terminal.open"
	MethodTerminalAttach = "terminal.attach"
	MethodTerminalClose  = "terminal.close"

	TerminalSubprotocol = "bma.terminal.v1"
	TerminalHuman       = "human"
	TerminalAgent       = "agent"
)

// TerminalOpenParams opens a terminal, or returns the running one with the same id and command.
type TerminalOpenParams struct {
	TerminalID string            `json:"terminal_id"`
	Kind       string            `json:"kind"`
	Shell      string            `json:"shell,omitempty"`
	Argv       []string          `json:"argv,omitempty"`
	Cwd        string            `json:"cwd,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Rows       uint16            `json:"rows,omitempty"`
	Cols       uint16            `json:"cols,omitempty"`
	// SessionID is an executord extension: the terminal runs in that session's sandbox, and closes with the session.
	SessionID string `json:"session_id,omitempty"`
}

// TerminalOpenResult describes a terminal. Sequence numbers are offsets in its output.
type TerminalOpenResult struct {
	TerminalID  string `json:"terminal_id"`
	Epoch       int64  `json:"epoch"`
	Pid         int    `json:"pid"`
	Rows        uint16 `json:"rows"`
	Cols        uint16 `json:"cols"`
	EarliestSeq int64  `json:"earliest_seq"`
	LatestSeq   int64  `json:"latest_seq"`
	CreatedAt   string `json:"created_at"`
}

// TerminalAttachParams asks E to stream a terminal to Host.
type TerminalAttachParams struct {
	TerminalID string       `json:"terminal_id"`
	Epoch      int64        `json:"epoch"`
	StreamID   string       `json:"stream_id"`
	CanWrite   bool         `json:"can_write"`
	FromSeq    int64        `json:"from_seq"`
	AckSeq     int64        `json:"ack_seq"`
	Host       TerminalHost `json:"host"`
}

// TerminalHost is the endpoint that E dials. Ticket is a single-use bearer token.
type TerminalHost struct {
	URL    string `json:"url"`
	Ticket string `json:"ticket"`
}

// TerminalAttachResult is sent after the first frame is written to the socket.
type TerminalAttachResult struct {
	Accepted    bool  `json:"accepted"`
	WriterEpoch int64 `json:"writer_epoch"`
}

// TerminalCloseParams closes a terminal.
type TerminalCloseParams struct {
	TerminalID string `json:"terminal_id"`
	Reason     string `json:"reason,omitempty"`
}

// TerminalCloseResult is the result of terminal.close. Closed is also true for an unknown terminal.
type TerminalCloseResult struct {
	Closed   bool `json:"closed"`
	ExitCode *int `json:"exit_code,omitempty"`
}

// The types of frame on a terminal's socket.
const (
	FrameAttached = "attached" // E→H, first
	FrameOutput   = "output"
	FrameGap      = "gap"
	FrameResized  = "resized"
	FrameExit     = "exit"   // last
	FrameClosed   = "closed" // last
	FrameError    = "error"
	FrameAck      = "ack" // H→E
	FrameInput    = "input"
	FrameResize   = "resize"
	FrameClose    = "close"
)

// The codes of an error frame, and of ErrorData.TerminalCode.
const (
	TerminalWriterBusy    = "terminal_writer_busy"
	TerminalInvalidFrame  = "terminal_invalid_frame"
	TerminalInternalError = "terminal_internal_error"
	TerminalStaleWriter   = "terminal_stale_writer"
	TerminalReadOnly      = "terminal_read_only"
)

// TerminalFrame is a frame of any type. The pointers are for members that a type requires even when zero.
type TerminalFrame struct {
	Type        string `json:"type"`
	Data        []byte `json:"data,omitempty"`
	FromSeq     int64  `json:"from_seq,omitempty"`
	EndSeq      *int64 `json:"end_seq,omitempty"`
	AckSeq      int64  `json:"ack_seq,omitempty"`
	EarliestSeq int64  `json:"earliest_seq,omitempty"`
	LatestSeq   *int64 `json:"latest_seq,omitempty"`
	Rows        uint16 `json:"rows,omitempty"`
	Cols        uint16 `json:"cols,omitempty"`
	Pid         int    `json:"pid,omitempty"`
	WriterEpoch int64  `json:"writer_epoch,omitempty"`
	CanWrite    *bool  `json:"can_write,omitempty"`
	Truncated   Flag   `json:"truncated,omitempty"`
	Exited      Flag   `json:"exited,omitempty"`
	ExitCode    *int   `json:"exit_code,omitempty"`
	ExitReason  string `json:"exit_reason,omitempty"` // "exited" or "signaled"
	Reason      string `json:"reason,omitempty"`
	Code        string `json:"code,omitempty"`
	Message     string `json:"message,omitempty"`
}

// Flag is a boolean that the protocol declares as an integer and the vendor sends as true.
type Flag bool

// UnmarshalJSON accepts a boolean or an integer.
func (f *Flag) UnmarshalJSON(raw []byte) error {
	*f = string(raw) != "false" && string(raw) != "0" && string(raw) != "null"
	return nil
}
