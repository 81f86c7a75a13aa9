// Command fakeserver is a stdio MCP server with fault injection. Flags control its startup and
// shutdown; its tools (see tools.go) inject the other faults. It enforces the order of the stateful handshake.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

var (
	banner          = flag.String("banner", "", "print this on stdout first, with $VARIABLES expanded")
	stderrBanner    = flag.String("stderr", "", "print this on stderr first, with $VARIABLES expanded")
	exitCode        = flag.Int("exit", -1, "exit with this status before reading anything")
	failIfPath      = flag.String("fail-if", "", "exit with status 1 at start while this file exists")
	waitForPath     = flag.String("wait-for", "", "read nothing until this file exists")
	initializeMode  = flag.String("initialize", "answer", "on initialize: answer, error, null, silent or exit")
	initializeError = flag.String("refusal", "the database is locked", "the error to initialize, with $VARIABLES expanded")
	discoverMode    = flag.String("discover", "error", "on server/discover: error, silent, exit, or modern for a 2026-07-28 server")
	ignoreShutdown  = flag.Bool("stubborn", false, "keep running after EOF on stdin, and ignore SIGTERM")
)

type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

type server struct {
	mu             sync.Mutex // guards stdout and the fields below
	receivedLines  []string
	handshakeCount int
	initialized    bool
	pendingIDs     []json.RawMessage
}

func main() {
	flag.Parse()
	if *ignoreShutdown {
		signal.Ignore(syscall.SIGTERM)
	}
	applyStartupFlags()
	s := new(server)
	for in := bufio.NewReaderSize(os.Stdin, 1<<16); ; {
		line, err := in.ReadBytes('\n')
		if err != nil {
			break
		}
		s.handleLine(line[:len(line)-1])
	}
	for *ignoreShutdown {
		time.Sleep(time.Hour)
	}
}

func applyStartupFlags() {
	if *banner != "" {
		fmt.Println(os.ExpandEnv(*banner))
	}
	if *stderrBanner != "" {
		fmt.Fprintln(os.Stderr, os.ExpandEnv(*stderrBanner))
	}
	if *exitCode >= 0 {
		os.Exit(*exitCode)
	}
	if _, err := os.Stat(*failIfPath); err == nil {
		fmt.Fprintln(os.Stderr, "told to fail by", *failIfPath)
		os.Exit(1)
	}
	waitForFile(*waitForPath)
}

func waitForFile(path string) {
	for path != "" {
		if _, err := os.Stat(path); err == nil {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (s *server) handleLine(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.receivedLines = append(s.receivedLines[max(0, len(s.receivedLines)-999):], string(line[:min(len(line), 4096)]))
	var batch []message
	if json.Unmarshal(line, &batch) != nil {
		batch = make([]message, 1)
		if err := json.Unmarshal(line, &batch[0]); err != nil {
			panic(err)
		}
	}
	for _, m := range batch {
		s.handleMessage(m)
	}
}

func (s *server) handleMessage(m message) {
	isStateless := *discoverMode == "modern"
	switch {
	case m.Method == "notifications/initialized":
		s.initialized = s.handshakeCount > 0
	case m.Method == "" || m.ID == nil:
	case m.Method == "server/discover":
		respondToHandshake(*discoverMode, m.ID, -32601, "method not found",
			`{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{"listChanged":true}}}`)
	case m.Method == "initialize" && isStateless:
		writeError(m.ID, -32022, "only 2026-07-28 is supported")
	case m.Method == "initialize" && s.handshakeCount > 0:
		writeError(m.ID, -32600, "already initialized")
	case m.Method == "initialize":
		const result = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},` +
			`"serverInfo":{"name":"fakeserver","version":"1"}}`
		if respondToHandshake(*initializeMode, m.ID, -32603, os.ExpandEnv(*initializeError), result) {
			s.handshakeCount++
		}
	case m.Method == "ping":
		writeResult(m.ID, "{}")
	case !s.initialized && !isStateless:
		writeError(m.ID, -32600, "not initialized")
	case m.Method == "subscriptions/listen":
	case m.Method == "tools/list":
		writeResult(m.ID, encodeToolList())
	case m.Method == "tools/call":
		s.handleToolCall(m)
	default:
		writeError(m.ID, -32601, "method not found")
	}
}

// respondToHandshake responds to initialize or server/discover as mode specifies, and reports whether it sent result.
func respondToHandshake(mode string, id []byte, code int, errorMessage, result string) bool {
	switch mode {
	case "silent":
	case "exit":
		fmt.Fprintln(os.Stderr, "giving up on the first request")
		os.Exit(3)
	case "null":
		writeResult(id, "null")
	case "error":
		writeError(id, code, errorMessage)
	default:
		writeResult(id, result)
		return true
	}
	return false
}

// writeResult puts the id last, as the TypeScript SDK does.
func writeResult(id []byte, result string) {
	fmt.Printf(`{"result":%s,"jsonrpc":"2.0","id":%s}`+"\n", result, id)
}

func writeError(id []byte, code int, text string) {
	fmt.Printf(`{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`+"\n", id, code, encodeJSON(text))
}

func encodeJSON[T any](value T) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}
