package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/executord/executord/executor/gateway"
	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
)

const (
	terminalFrameLimit   = 1 << 20
	terminalChunkBytes   = 32 << 10
	terminalCloseTimeout = 10 * time.Second
)

// terminalRequest is a text frame from the client. The first opens the terminal, and later ones
// resize it. Binary frames are the terminal's input and output.
type terminalRequest struct {
	Argv []string `json:"argv,omitempty"` // default: a shell
	Term string   `json:"term,omitempty"`
	Rows uint16   `json:"rows"`
	Cols uint16   `json:"cols"`
}

// terminalExit is the server's only text frame, and its last frame.
type terminalExit struct {
	ExitCode int    `json:"exit_code"`
	Error    string `json:"error,omitempty"`
}

func serveTerminal(w http.ResponseWriter, r *http.Request, session *gateway.Session) error {
	if r.Header.Get("Upgrade") == "" {
		return newHTTPError(http.StatusUpgradeRequired, "this route is a WebSocket; `executord debug shell` is its client")
	}
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil // Accept has written the response
	}
	socket.SetReadLimit(terminalFrameLimit)
	var inputTask sync.WaitGroup
	defer inputTask.Wait()
	defer socket.Close(websocket.StatusNormalClosure, "")
	var exit terminalExit
	exit.ExitCode, err = runTerminal(r.Context(), socket, session, &inputTask)
	if err != nil {
		exit.Error = err.Error()
	}
	_ = wsjson.Write(r.Context(), socket, exit) // the client may have disconnected
	return nil
}

// runTerminal returns once the terminal is closed. The goroutine that it adds to inputTask exits when socket closes.
func runTerminal(ctx context.Context, socket *websocket.Conn, session *gateway.Session, inputTask *sync.WaitGroup) (int, error) {
	var request terminalRequest
	if err := wsjson.Read(ctx, socket, &request); err != nil {
		return 0, fmt.Errorf("read the terminal request: %w", err)
	}
	terminal, err := openTerminal(ctx, session, request)
	if err != nil {
		return 0, fmt.Errorf("open a terminal in the session: %w", err)
	}
	defer func() {
		closeCtx, cancel := context.WithTimeout(context.Background(), terminalCloseTimeout)
		defer cancel()
		select {
		case <-session.Done(): // closing the session closes its terminals
		default:
			_ = terminal.Close(closeCtx, "the client has disconnected")
		}
	}()
	stream, err := terminal.Attach(ctx, 0, true)
	if err != nil {
		return 0, fmt.Errorf("attach to the terminal: %w", err)
	}
	defer stream.Close()
	inputTask.Go(func() {
		defer stream.Close()
		relayInput(ctx, socket, stream)
	})
	for output := make([]byte, terminalChunkBytes); ; {
		n, err := stream.Read(output)
		if errors.Is(err, io.EOF) {
			return stream.ExitCode(), nil
		}
		if err == nil {
			err = socket.Write(ctx, websocket.MessageBinary, output[:n])
		}
		if err != nil {
			return 0, fmt.Errorf("relay the terminal's output: %w", err)
		}
	}
}

func openTerminal(ctx context.Context, session *gateway.Session, request terminalRequest) (*harness.Terminal, error) {
	machine, err := session.Machine(ctx)
	if err != nil {
		return nil, err
	}
	params := proto.TerminalOpenParams{Argv: request.Argv, Rows: request.Rows, Cols: request.Cols}
	if request.Term != "" {
		params.Env = map[string]string{"TERM": request.Term}
	}
	return machine.OpenTerminal(ctx, params)
}

// relayInput runs until socket closes. It ignores errors from writing to stream, because the
// terminal's final output may still be in transit.
func relayInput(ctx context.Context, socket *websocket.Conn, stream *harness.TerminalStream) {
	for {
		frameType, frame, err := socket.Read(ctx)
		if err != nil {
			return
		}
		var size terminalRequest
		if frameType == websocket.MessageBinary {
			_, _ = stream.Write(frame)
		} else if json.Unmarshal(frame, &size) == nil {
			_ = stream.Resize(size.Rows, size.Cols)
		}
	}
}
