package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// toolCall is a tools/call request. All tools share the same arguments.
type toolCall struct {
	id        json.RawMessage
	params    json.RawMessage
	Name      string `json:"name"`
	Arguments struct {
		Text  string `json:"text"`
		Path  string `json:"path"`
		Count int    `json:"count"`
	} `json:"arguments"`
	Meta struct {
		ProgressToken json.RawMessage `json:"progressToken"`
	} `json:"_meta"`
}

// errNoAutoResponse is returned by a tool that writes its own response, or never responds.
var errNoAutoResponse = errors.New("answered")

type tool struct {
	description string
	run         func(*server, toolCall) (text string, err error)
}

var tools = map[string]tool{
	"echo":     {"Returns text.", func(_ *server, c toolCall) (string, error) { return c.Arguments.Text, nil }},
	"mirror":   {"Returns the request's params, byte for byte, as structuredContent.", echoParams},
	"env":      {"Returns the environment, one sorted NAME=value a line.", listEnvironment},
	"pid":      {"Returns the process id.", func(*server, toolCall) (string, error) { return strconv.Itoa(os.Getpid()), nil }},
	"cwd":      {"Returns the working directory.", func(*server, toolCall) (string, error) { return os.Getwd() }},
	"big":      {"Returns count bytes.", func(_ *server, c toolCall) (string, error) { return strings.Repeat("x", c.Arguments.Count), nil }},
	"fail":     {"Returns text as a tool error.", func(_ *server, c toolCall) (string, error) { return "", errors.New(c.Arguments.Text) }},
	"read":     {"Returns the file at path.", readFile},
	"append":   {"Appends text to the file at path.", appendFile},
	"received": {"Returns the last 1000 lines received.", listReceivedLines},
	"hold":     {"Does not answer until release is called, even if cancelled.", deferResponse},
	"release":  {"Answers every held call with the text 'released'.", releaseResponses},
	"wait":     {"Answers once the file at path exists, serving other calls meanwhile.", respondWhenFileExists},
	"sleep":    {"Returns text after count milliseconds, even if cancelled, serving other calls meanwhile.", respondAfterDelay},
	"block":    {"Reads no more input until the file at path exists.", blockUntilFileExists},
	"progress": {"Sends count progress notifications.", sendProgress},
	"stdout":   {"Prints text, with $VARIABLES expanded, as a line on stdout, count times (at least once).", newPrintTool(os.Stdout)},
	"stderr":   {"Does the same on stderr.", newPrintTool(os.Stderr)},
	"dribble":  {"Prints text as a line on descriptor count, a byte at a time.", writeBytewise},
	"crash":    {"Prints text on stderr and exits with status count.", exitWithStatus},
	"mute":     {"Closes stdout and lives on.", closeStdout},
	"orphan":   {"Starts a stubborn descendant in a session of its own, with text in its command line.", startDetachedChild},
}

func encodeToolList() string {
	const schema = `{"type":"object","properties":{"text":{"type":"string"},"path":{"type":"string"},"count":{"type":"integer"}}}`
	var list []string
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		list = append(list, fmt.Sprintf(`{"name":%q,"description":%q,"inputSchema":%s}`, name, tools[name].description, schema))
	}
	return `{"tools":[` + strings.Join(list, ",") + `]}`
}

func (s *server) handleToolCall(m message) {
	c := toolCall{id: m.ID, params: m.Params}
	if err := json.Unmarshal(m.Params, &c); err != nil || tools[c.Name].run == nil {
		writeError(m.ID, -32602, fmt.Sprintf("unknown tool %q or bad arguments (%v)", c.Name, err))
		return
	}
	switch text, err := tools[c.Name].run(s, c); {
	case errors.Is(err, errNoAutoResponse):
	case err != nil:
		writeResult(m.ID, `{"content":[{"type":"text","text":`+encodeJSON(err.Error())+`}],"isError":true}`)
	default:
		writeTextResult(m.ID, text)
	}
}

func writeTextResult(id []byte, text string) {
	writeResult(id, `{"content":[{"type":"text","text":`+encodeJSON(text)+`}]}`)
}

func echoParams(_ *server, c toolCall) (string, error) {
	writeResult(c.id, `{"content":[],"structuredContent":`+string(c.params)+`}`)
	return "", errNoAutoResponse
}

func listReceivedLines(s *server, _ toolCall) (string, error) {
	return strings.Join(s.receivedLines, "\n"), nil
}

func blockUntilFileExists(_ *server, c toolCall) (string, error) {
	waitForFile(c.Arguments.Path)
	return "unblocked", nil
}

func closeStdout(*server, toolCall) (string, error) {
	return "", errors.Join(os.Stdout.Close(), errNoAutoResponse)
}

func listEnvironment(*server, toolCall) (string, error) {
	return strings.Join(slices.Sorted(slices.Values(os.Environ())), "\n"), nil
}

func readFile(_ *server, c toolCall) (string, error) {
	content, err := os.ReadFile(c.Arguments.Path)
	return string(content), err
}

func appendFile(_ *server, c toolCall) (string, error) {
	file, err := os.OpenFile(c.Arguments.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(c.Arguments.Text)
	return "appended", errors.Join(err, file.Close())
}

func deferResponse(s *server, c toolCall) (string, error) {
	s.pendingIDs = append(s.pendingIDs, c.id)
	return "", errNoAutoResponse
}

func releaseResponses(s *server, _ toolCall) (string, error) {
	for _, id := range s.pendingIDs {
		writeTextResult(id, "released")
	}
	count := len(s.pendingIDs)
	s.pendingIDs = nil
	return strconv.Itoa(count), nil
}

func respondWhenFileExists(s *server, c toolCall) (string, error) {
	go func() {
		waitForFile(c.Arguments.Path)
		s.mu.Lock()
		defer s.mu.Unlock()
		writeTextResult(c.id, "waited")
	}()
	return "", errNoAutoResponse
}

func respondAfterDelay(s *server, c toolCall) (string, error) {
	time.AfterFunc(time.Duration(c.Arguments.Count)*time.Millisecond, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		writeTextResult(c.id, c.Arguments.Text)
	})
	return "", errNoAutoResponse
}

func sendProgress(_ *server, c toolCall) (string, error) {
	for i := 1; i <= c.Arguments.Count && c.Meta.ProgressToken != nil; i++ {
		fmt.Printf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%d,"total":%d}}`+"\n",
			c.Meta.ProgressToken, i, c.Arguments.Count)
	}
	return "done", nil
}

func newPrintTool(output *os.File) func(*server, toolCall) (string, error) {
	return func(_ *server, c toolCall) (string, error) {
		_, err := output.WriteString(strings.Repeat(os.ExpandEnv(c.Arguments.Text)+"\n", max(1, c.Arguments.Count)))
		return "printed", err
	}
}

func writeBytewise(_ *server, c toolCall) (string, error) {
	for _, b := range []byte(c.Arguments.Text + "\n") {
		if _, err := syscall.Write(c.Arguments.Count, []byte{b}); err != nil {
			return "", err
		}
		time.Sleep(50 * time.Microsecond) // so that each byte is likely to arrive in a separate read
	}
	return "printed", nil
}

func exitWithStatus(_ *server, c toolCall) (string, error) {
	fmt.Fprintln(os.Stderr, os.ExpandEnv(c.Arguments.Text))
	os.Exit(c.Arguments.Count)
	return "", errNoAutoResponse
}

func startDetachedChild(_ *server, c toolCall) (string, error) {
	child := exec.Command(os.Args[0], "-stubborn", c.Arguments.Text)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return "started", child.Start()
}
