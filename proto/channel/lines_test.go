package channel

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/executord/executord/proto/envelope"
)

type closableBuffer struct{ bytes.Buffer }

func (*closableBuffer) Close() error { return nil }

func readAll(r io.Reader, limit int) (got []string) {
	for conn := NewLineConn(io.NopCloser(r), new(closableBuffer), limit); ; {
		line, err := conn.Read(nil)
		switch {
		case errors.As(err, new(*TooLargeError)):
			got = append(got, "too large")
		case err != nil:
			return got
		default:
			got = append(got, string(line))
		}
	}
}

func TestLineConnHandlesCRLFBlankLinesAndBOM(t *testing.T) {
	const input = "one\r\n\n  \r\n12345\r\n123456\nlast"
	expected := []string{"one", "12345", "too large", "last"}
	for _, r := range []io.Reader{
		strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input)), iotest.DataErrReader(strings.NewReader(input)),
	} {
		if got := readAll(r, 5); !slices.Equal(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
	if got := readAll(strings.NewReader("\uFEFF\n\uFEFFone\n"), 100); !slices.Equal(got, []string{"one"}) {
		t.Errorf("with byte order marks, got %q", got)
	}
}

func TestPrettyPrintedMessageBecomesOneLine(t *testing.T) {
	out, msg := new(closableBuffer), []byte("{\r\n \"a\": \"b\\n\"\n}")
	if err := Send(NewLineConn(io.NopCloser(nil), out, 100), msg); err != nil || out.String() != "{   \"a\": \"b\\n\" }\n" || msg[1] != '\r' {
		t.Errorf("wrote %q, %v, and left the message as %q", out, err, msg)
	}
}

func FuzzOutline(f *testing.F) {
	f.Add([]byte(`{"result":{"id":1,"a":["}\"\\"]},"id":"x\"y"}`))
	f.Add([]byte(`[{"method":"m","params":[{"id":1}],"id":2}]`))
	f.Add([]byte(`{"id":3,"result":"` + strings.Repeat(`\"`, maxOutlineString) + `"}`))
	f.Fuzz(func(t *testing.T, msg []byte) {
		got := appendOutline(nil, msg).newTooLargeError(0)
		expected, err := envelope.Scan(msg)
		if err != nil || len(expected.ID) > maxOutlineString || len(msg) > maxOutline {
			return
		}
		if !bytes.Equal(got.ID, expected.ID) || !json.Valid(got.Outline) {
			t.Errorf("%q has the outline %q, with id %q", msg, got.Outline, got.ID)
		}
	})
}
