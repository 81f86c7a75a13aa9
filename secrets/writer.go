package secrets

import (
	"cmp"
	"io"
	"sync"
)

// Writer masks a stream as String would mask the concatenated writes, regardless of
// write boundaries. It buffers only a suffix that may be the start of a secret.
// Close flushes that suffix and does not close out.
func (r *Redactor) Writer(out io.Writer) io.WriteCloser {
	return &maskingWriter{redactor: cmp.Or(r, NewRedactor()), out: out}
}

// ResultWriter is Writer for data, such as a command's output. Like Find, it ignores weak secrets.
func (r *Redactor) ResultWriter(out io.Writer) io.WriteCloser {
	return &maskingWriter{redactor: cmp.Or(r, NewRedactor()).NewScope(), out: out}
}

type maskingWriter struct {
	redactor *Redactor

	mu  sync.Mutex // serializes writes
	out io.Writer
	// pending is contextSize bytes that are already written, then at most the length of the longest pattern.
	pending      []byte
	contextSize  int
	maskedLength int // bytes after the context that an already written mask covers
}

func (w *maskingWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := p
	if len(w.pending) > 0 {
		b = append(w.pending, p...) //nolint:gocritic // writeMasked replaces pending
	}
	if err := w.writeMasked(b, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *maskingWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writeMasked(w.pending, true)
}

// writeMasked masks and writes b after its context. Unless isFinal is set, it buffers a suffix that may start a match.
func (w *maskingWriter) writeMasked(b []byte, isFinal bool) error {
	m, from, limit := matchers{w.redactor.loadStrong(), w.redactor.loadWeak()}, w.contextSize, len(b)
	if !isFinal {
		limit = from + min(m.strong.findPartialMatch(b[from:]), m.weak.findUndecidedOffset(b[from:]))
	}
	masked, consumed := b[from:limit], limit
	if matches := m.findAll(b, from, isFinal); matches != nil || w.maskedLength > 0 {
		masked, consumed = w.redactor.appendMasked(nil, b, matches, from+w.maskedLength, limit)
	}
	w.contextSize = 0
	if len(m.weak.tokens.patterns) > 0 {
		w.contextSize = min(limit, contextLength)
	}
	w.pending, w.maskedLength = append([]byte(nil), b[limit-w.contextSize:]...), consumed-limit
	if len(masked) == 0 {
		return nil
	}
	_, err := w.out.Write(masked)
	return err
}
