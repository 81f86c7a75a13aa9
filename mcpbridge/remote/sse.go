package remote

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"
)

const eventStreamType = "text/event-stream"

func isEventStream(resp *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return mediaType == eventStreamType
}

// event is one server-sent event.
type event struct {
	name, id   string
	data       []byte        // the data fields, joined by newlines
	retryDelay time.Duration // 0 without a valid retry field
}

// isMessage reports whether e carries a JSON-RPC message. An event with no data only sets the id or the retry delay.
func (e *event) isMessage() bool { return len(e.data) > 0 && (e.name == "" || e.name == "message") }

// eventReader parses a text/event-stream body. The SDK does not export its parser.
type eventReader struct {
	reader        *bufio.Reader
	maxEventBytes int
}

func newEventReader(body io.Reader, maxEventBytes int) *eventReader {
	return &eventReader{reader: bufio.NewReader(body), maxEventBytes: maxEventBytes}
}

// readEvent returns the next event, which has no fields if it is only a comment. The last event may end
// at EOF without a blank line. The error is io.EOF after that, and errTooLarge for an event over maxEventBytes.
func (r *eventReader) readEvent() (event, error) {
	var e event
	for eventBytes := 0; ; {
		line, err := r.readLine(r.maxEventBytes - eventBytes)
		eventBytes += len(line)
		if err != nil && (!errors.Is(err, io.EOF) || eventBytes == 0) {
			return event{}, err
		}
		line = bytes.TrimRight(line, "\r\n")
		e.parseField(line)
		if len(line) == 0 || err != nil {
			e.data = bytes.TrimSuffix(e.data, []byte("\n"))
			return e, nil
		}
	}
}

// readLine returns the next line with its terminator, or errTooLarge once the line exceeds maxBytes.
func (r *eventReader) readLine(maxBytes int) (line []byte, err error) {
	for {
		chunk, err := r.reader.ReadSlice('\n')
		if len(line)+len(chunk) > maxBytes {
			return nil, errTooLarge
		}
		line = append(line, chunk...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

// parseField applies one line to e. Comments and unknown fields are ignored.
func (e *event) parseField(line []byte) {
	name, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(name) {
	case "event":
		e.name = string(value)
	case "id":
		e.id = string(value)
	case "data":
		e.data = append(append(e.data, value...), '\n')
	case "retry":
		if milliseconds, err := strconv.ParseUint(string(value), 10, 32); err == nil {
			e.retryDelay = time.Duration(milliseconds) * time.Millisecond
		}
	}
}
