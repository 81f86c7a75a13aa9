package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"golang.org/x/term"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/secrets"
)

const endOfInput = 0x04 // Ctrl-D

// Shell connects the user's terminal to a new terminal in a session of a running Server.
type Shell struct {
	Address string // the Server's host and port
	Token   secrets.Value
	Session string
	Argv    []string // default: a shell
	In, Out *os.File
}

// Run returns the program's exit code, and always restores the terminal mode of In. A read of In
// cannot be interrupted, so one may still be blocked after Run returns.
func (s Shell) Run(ctx context.Context) (exitCode int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	socket, err := s.dial(ctx)
	if err != nil {
		return 0, err
	}
	defer socket.CloseNow() //nolint:errcheck // the outcome is already known
	socket.SetReadLimit(terminalFrameLimit)

	resizeSignals := make(chan os.Signal, 1)
	signal.Notify(resizeSignals, syscall.SIGWINCH)
	defer signal.Stop(resizeSignals)
	request := s.getSize()
	request.Argv, request.Term = s.Argv, os.Getenv("TERM")
	if err := wsjson.Write(ctx, socket, request); err != nil {
		return 0, err
	}
	if in := int(s.In.Fd()); term.IsTerminal(in) {
		savedState, err := term.MakeRaw(in)
		if err != nil {
			return 0, fmt.Errorf("put the terminal in raw mode: %w", err)
		}
		defer term.Restore(in, savedState) //nolint:errcheck // a failure cannot be handled
	}
	go s.sendInput(ctx, socket)
	go s.sendSizes(ctx, socket, resizeSignals)
	if exitCode, err = s.copyOutput(ctx, socket); err != nil {
		s.resetScreen()
	}
	return exitCode, err
}

func (s Shell) dial(ctx context.Context) (*websocket.Conn, error) {
	address := "ws://" + s.Address + "/v1/sessions/" + url.PathEscape(s.Session) + "/terminal"
	socket, response, err := websocket.Dial(ctx, address, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, // no proxy
		HTTPHeader: http.Header{"Authorization": {"Bearer " + s.Token.Reveal()}},
	})
	if err == nil {
		return socket, nil
	}
	if response != nil && response.Body != nil {
		body, _ := io.ReadAll(response.Body) // Dial has buffered the start of the body
		if reason := envelope.Decode[errorResponse](body).Error.Message; reason != "" {
			return nil, errors.New(reason)
		}
	}
	return nil, fmt.Errorf("no `executord debug` answers at %s; start it, name its address with --listen, "+
		"or pass --config for a session of the shell's own: %w", s.Address, err)
}

// getSize returns the size of Out, or zero, which selects the default, if Out is not a terminal.
func (s Shell) getSize() terminalRequest {
	cols, rows, _ := term.GetSize(int(s.Out.Fd()))
	return terminalRequest{Rows: uint16(rows), Cols: uint16(cols)}
}

func (s Shell) sendInput(ctx context.Context, socket *websocket.Conn) {
	for buffer := make([]byte, terminalChunkBytes); ; {
		n, err := s.In.Read(buffer)
		if err != nil {
			_ = socket.Write(ctx, websocket.MessageBinary, []byte{endOfInput})
			return
		}
		if socket.Write(ctx, websocket.MessageBinary, buffer[:n]) != nil {
			return
		}
	}
}

func (s Shell) sendSizes(ctx context.Context, socket *websocket.Conn, resizeSignals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-resizeSignals:
			_ = wsjson.Write(ctx, socket, s.getSize()) // a failure also ends copyOutput
		}
	}
}

func (s Shell) copyOutput(ctx context.Context, socket *websocket.Conn) (exitCode int, err error) {
	for {
		frameType, frame, err := socket.Read(ctx)
		if err != nil {
			return 0, fmt.Errorf("the connection to the terminal ended: %w", err)
		}
		if frameType == websocket.MessageBinary {
			if _, err := s.Out.Write(frame); err != nil {
				return 0, err
			}
			continue
		}
		var exit terminalExit
		if err := json.Unmarshal(frame, &exit); err != nil {
			return 0, err
		}
		if exit.Error != "" {
			return 0, errors.New(exit.Error)
		}
		return exit.ExitCode, nil
	}
}

// resetScreen resets the modes that a disconnected full-screen program may have left set: the alternate
// screen, a hidden cursor, colours, mouse reports, bracketed paste and the application keypad.
func (s Shell) resetScreen() {
	if term.IsTerminal(int(s.Out.Fd())) {
		_, _ = s.Out.WriteString("\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\r\n")
	}
}
