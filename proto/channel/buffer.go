package channel

import (
	"io"
	"slices"
	"sync"
)

const (
	// idleBufferSize is the read buffer size of an idle Conn. Larger buffers come from a pool, per message.
	idleBufferSize = 4 << 10
	// batchSize is the number of buffered bytes that triggers a write without a Flush.
	batchSize = 64 << 10
)

var (
	readBuffers  = sync.Pool{New: func() any { return new([]byte) }}
	writeBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// readBuffer is a growable buffer that returns its memory to the pool between large messages.
type readBuffer struct {
	data         []byte
	idleBuffer   []byte
	pooledBuffer *[]byte
}

// reset empties the buffer.
func (b *readBuffer) reset() {
	if b.pooledBuffer != nil {
		*b.pooledBuffer = b.data[:0]
		readBuffers.Put(b.pooledBuffer)
		b.pooledBuffer = nil
	}
	if b.idleBuffer == nil {
		b.idleBuffer = make([]byte, 0, idleBufferSize)
	}
	b.data = b.idleBuffer
}

// fill reads once from r onto the end of data.
func (b *readBuffer) fill(r io.Reader) error {
	if len(b.data) == cap(b.data) {
		if b.pooledBuffer == nil {
			b.pooledBuffer = readBuffers.Get().(*[]byte)
			b.data = append(*b.pooledBuffer, b.data...)
		}
		b.data = slices.Grow(b.data, max(len(b.data), batchSize))
	}
	n, err := r.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
	return err
}

// batchWriter coalesces small writes. It retains no memory while empty. Callers must serialize their calls.
type batchWriter struct {
	writer io.Writer
	buffer *[]byte
}

func (b *batchWriter) write(p []byte) error {
	if len(p) >= batchSize {
		if err := b.flush(); err != nil {
			return err
		}
		_, err := b.writer.Write(p)
		return err
	}
	if b.buffer == nil {
		b.buffer = writeBuffers.Get().(*[]byte)
	}
	*b.buffer = append(*b.buffer, p...)
	if len(*b.buffer) >= batchSize {
		return b.flush()
	}
	return nil
}

func (b *batchWriter) flush() error {
	if b.buffer == nil {
		return nil
	}
	_, err := b.writer.Write(*b.buffer)
	*b.buffer = (*b.buffer)[:0]
	writeBuffers.Put(b.buffer)
	b.buffer = nil
	return err
}
