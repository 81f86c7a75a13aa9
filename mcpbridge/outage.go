package mcpbridge

import (
	"fmt"
	"time"

	"github.com/executord/executord/sandbox"
)

// Outage describes a server's failure. It is comparable, and its strings are masked.
// The zero value means no failure.
type Outage struct {
	Phase Phase
	Cause Cause
	// Restart is set in PhaseStart if an earlier process of this server started successfully.
	Restart bool
	Exit    Exit          // for CauseExit
	Timeout time.Duration // for CauseStartTimeout
	// Detail is the error text in PhaseLaunch, and the server's last error response, if any, in PhaseStart.
	Detail string
	Stderr string // the end of stderr, as one line
	Stdout string // in PhaseStart, the end of the stdout that is not JSON-RPC, as one line
	Hint   string // the likely fix
}

// Phase is the lifecycle phase in which a server failed.
type Phase string

// The phases.
const (
	PhaseLaunch  Phase = "launch"  // no process or connection was created
	PhaseStart   Phase = "start"   // before the first successful response
	PhaseRunning Phase = "running" // after the first successful response
)

// Cause is the kind of event that failed a server.
type Cause string

// The causes.
const (
	CauseLaunchError       Cause = "launch_error"
	CauseExit              Cause = "exit" // the process exited or the connection was lost
	CauseStdoutClosed      Cause = "stdout_closed"
	CauseStdinUnwritable   Cause = "stdin_unwritable"
	CauseHandshakeRejected Cause = "handshake_rejected"
	CauseStartTimeout      Cause = "start_timeout"
)

// Exit describes how a Child terminated. The zero value is a process that exited with status 0.
type Exit struct {
	Process sandbox.Exit
	// Disconnected is set, instead of Process, for a server that was reached over a connection.
	Disconnected bool
	// ConnectionError is the read error that ended the connection. It is empty after Child.Stop.
	ConnectionError string
}

// String returns, for example, "exited with status 1".
func (e Exit) String() string {
	switch {
	case !e.Disconnected:
		return e.Process.String()
	case e.ConnectionError == "":
		return "was disconnected"
	}
	return "lost its connection (" + e.ConnectionError + ")"
}

// LaunchError is an error from Launch with its likely fix, which becomes Outage.Hint.
type LaunchError struct {
	Err  error
	Hint string
}

func (e *LaunchError) Error() string { return e.Err.Error() }
func (e *LaunchError) Unwrap() error { return e.Err }

// NewLaunchOutage returns the Outage of a server that could not be launched. detail must already be masked.
func NewLaunchOutage(detail string) Outage {
	return Outage{Phase: PhaseLaunch, Cause: CauseLaunchError, Detail: detail}
}

// IsZero reports whether o describes no failure.
func (o Outage) IsZero() bool { return o == Outage{} }

// String returns the reason that users see: the cause and phase, the server's output, and the likely fix.
// It is empty for the zero Outage.
func (o Outage) String() string {
	switch {
	case o.IsZero(), o.Phase == PhaseLaunch && o.Hint == "":
		return o.Detail
	case o.Phase == PhaseLaunch:
		return o.Detail + "; fix: " + o.Hint
	}
	text := o.describeCause() + o.describePhase()
	if o.Restart {
		text += ", on a restart"
	}
	if o.Stderr != "" {
		text += "; stderr: " + o.Stderr
	}
	if o.Stdout != "" {
		text += "; stdout that is not JSON-RPC: " + o.Stdout
	}
	return text + "; fix: " + o.Hint
}

func (o Outage) describeCause() string {
	switch o.Cause {
	case CauseStdoutClosed:
		return "closed its stdout"
	case CauseStdinUnwritable:
		return "stopped reading its stdin"
	case CauseHandshakeRejected:
		return "answered initialize with " + o.Detail
	case CauseStartTimeout:
		return fmt.Sprintf("gave no successful answer within %v", o.Timeout)
	default:
		return o.Exit.String()
	}
}

func (o Outage) describePhase() string {
	switch {
	case o.Phase == PhaseRunning:
		return " while running"
	case o.Cause == CauseStartTimeout && o.Detail != "":
		return " of its first request, only " + o.Detail
	case o.Cause == CauseStartTimeout:
		return " of its first request"
	case o.Cause == CauseExit && o.Detail != "":
		return " during its start, after answering with " + o.Detail
	case o.Cause == CauseExit:
		return " before initialize was answered"
	}
	return ""
}
