package channel

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

var newline, byteOrderMark = []byte{'\n'}, []byte("\uFEFF")

// NewLineConn returns a Conn with one message per line, as on a server's stdio. It skips blank lines
// and the byte order mark that .NET writers emit, and reads messages of up to limit bytes.
func NewLineConn(r io.ReadCloser, w io.WriteCloser, limit int) Conn { return newLineConn(r, w, limit) }

func newLineConn(r io.ReadCloser, w io.WriteCloser, limit int) *lineConn {
	return &lineConn{r: r, w: w, limit: limit, out: batchWriter{writer: w}}
}

type lineConn struct {
	r     io.ReadCloser
	w     io.WriteCloser
	limit int

	in         readBuffer
	readOffset int // in.data before this offset has been returned
	readErr    error

	writeMu sync.Mutex
	out     batchWriter
}

func (l *lineConn) Read(idle func()) ([]byte, error) {
	var oversized *outliner
	searchedBytes := 0 // bytes after readOffset that contain no newline
	for {
		unread := l.in.data[l.readOffset:]
		end := bytes.IndexByte(unread[searchedBytes:], '\n') + searchedBytes + 1
		if end == searchedBytes {
			if l.readErr == nil {
				// The extra byte allows for the CR of a CRLF.
				if oversized != nil || len(unread) > l.limit+1 {
					oversized, l.readOffset = appendOutline(oversized, unread), len(l.in.data)
				}
				searchedBytes = len(l.in.data) - l.readOffset
				l.readMore(idle)
				continue
			}
			// The last line needs no newline.
			if end = len(unread); end == 0 || !errors.Is(l.readErr, io.EOF) {
				return nil, l.readErr
			}
		}
		l.readOffset, searchedBytes = l.readOffset+end, 0
		line := bytes.TrimRight(unread[:end], "\r\n")
		if oversized == nil {
			line = bytes.TrimPrefix(line, byteOrderMark)
		}
		if oversized != nil || len(line) > l.limit {
			return nil, appendOutline(oversized, line).newTooLargeError(l.limit)
		}
		if len(bytes.TrimSpace(line)) > 0 {
			return line, nil
		}
	}
}

func appendOutline(o *outliner, p []byte) *outliner {
	if o == nil {
		o = new(outliner)
	}
	_, _ = o.Write(p) // never fails
	return o
}

func (l *lineConn) readMore(idle func()) {
	if l.readOffset == len(l.in.data) {
		l.in.reset()
	} else if l.readOffset > 0 {
		l.in.data = l.in.data[:copy(l.in.data, l.in.data[l.readOffset:])]
	}
	l.readOffset = 0
	if idle != nil {
		idle()
	}
	l.readErr = l.in.fill(l.r)
}

func (l *lineConn) Write(msg []byte) error {
	msg = replaceLineBreaks(msg)
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.out.write(msg); err != nil {
		return err
	}
	return l.out.write(newline)
}

// replaceLineBreaks replaces line breaks, which JSON allows only between tokens, with spaces.
func replaceLineBreaks(msg []byte) []byte {
	if bytes.IndexByte(msg, '\n') < 0 && bytes.IndexByte(msg, '\r') < 0 {
		return msg
	}
	msg = bytes.Clone(msg)
	for i, c := range msg {
		if c == '\n' || c == '\r' {
			msg[i] = ' '
		}
	}
	return msg
}

func (l *lineConn) Flush() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.out.flush()
}

func (l *lineConn) Close() error { return errors.Join(l.w.Close(), l.r.Close()) }
