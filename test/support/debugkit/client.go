// Package debugkit runs `executord debug` for tests, and calls its API.
package debugkit

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/test/support/testkit"
)

// JSON is raw JSON text.
type JSON string

// Get returns the value at path, or "" if there is none.
func (j JSON) Get(path ...string) JSON { return JSON(envelope.Get([]byte(j), path...)) }

// Text is the string at a path.
func (j JSON) Text(path ...string) string { return envelope.Text([]byte(j.Get(path...))) }

// List is the array at a path.
func (j JSON) List(path ...string) (items []JSON) {
	for item := range envelope.Elements([]byte(j.Get(path...))) {
		items = append(items, JSON(item))
	}
	return items
}

// JoinField returns the string member of every item, joined by spaces.
func JoinField(items []JSON, member string) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, item.Text(member))
	}
	return strings.Join(texts, " ")
}

// Client calls a debug server with its token.
type Client struct {
	T          testing.TB
	URL, Token string
	// Check, if set, is called with every response that Do receives.
	Check func(*http.Response, JSON)
}

// Open sends a request. headers alternates names and values. The response body is closed when the test ends.
func (c *Client) Open(method, path, body string, headers ...string) *http.Response {
	c.T.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(c.T), method, c.URL+path, strings.NewReader(body))
	if err != nil {
		c.T.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+c.Token)
	request.Header.Set("Accept", "application/json, text/event-stream")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		c.T.Fatal(err)
	}
	c.T.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// Do sends a request and returns the response body. It fails the test unless the response has status.
func (c *Client) Do(status int, method, path, body string, headers ...string) JSON {
	c.T.Helper()
	response := c.Open(method, path, body, headers...)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		c.T.Fatalf("%s %s: status %d, expected %d: %.500s %v", method, path, response.StatusCode, status, responseBody, err)
	}
	if c.Check != nil {
		c.Check(response, JSON(responseBody))
	}
	return JSON(responseBody)
}

// Get is Do for a GET that must succeed.
func (c *Client) Get(path string) JSON {
	c.T.Helper()
	return c.Do(http.StatusOK, http.MethodGet, path, "")
}

// Post is Do for a POST that must succeed.
func (c *Client) Post(path, body string, headers ...string) JSON {
	c.T.Helper()
	return c.Do(http.StatusOK, http.MethodPost, path, body, headers...)
}

// Call runs a tool of a session that must succeed, and returns its first text.
func (c *Client) Call(session, name, input string) string {
	c.T.Helper()
	result := c.Post("/v1/sessions/"+session+"/tool_calls", `{"name":"`+name+`","input":`+input+`}`)
	if result.Get("isError") == "true" {
		c.T.Fatalf("%s: %s", name, result)
	}
	return result.List("content")[0].Text("text")
}

// Stream is an open stream of server-sent events.
type Stream struct {
	t     testing.TB
	body  io.Closer
	lines *bufio.Reader
	// LastID is the id of the latest event.
	LastID string
}

// Stream opens an event stream.
func (c *Client) Stream(method, path, body string, headers ...string) *Stream {
	c.T.Helper()
	response := c.Open(method, path, body, headers...) //nolint:bodyclose // Open registers a cleanup that closes it
	if contentType := response.Header.Get("Content-Type"); contentType != "text/event-stream" {
		responseBody, _ := io.ReadAll(response.Body)
		c.T.Fatalf("%s %s: Content-Type is %q, expected text/event-stream: %s", method, path, contentType, responseBody)
	}
	return &Stream{t: c.T, body: response.Body, lines: bufio.NewReader(response.Body)}
}

// Next returns the next event's data. It is empty once the server has ended the stream.
func (s *Stream) Next() JSON {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		if err == io.EOF {
			return ""
		}
		if err != nil {
			s.t.Fatal(err)
		}
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "id":
			s.LastID = value
		case "data":
			return JSON(value)
		}
	}
}

// WaitForEvent returns the next event whose member equals text.
func (s *Stream) WaitForEvent(member, text string) JSON {
	s.t.Helper()
	for {
		event := s.Next()
		if event == "" {
			s.t.Fatalf("the stream ended with no %s %q", member, text)
		}
		if event.Text(member) == text {
			return event
		}
	}
}

// Close drops the connection.
func (s *Stream) Close() { _ = s.body.Close() }
