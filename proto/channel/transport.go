package channel

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// transport is the layer between the WebSocket library and the network (above TLS). It batches the
// library's 4 KiB writes, calls idle before a read blocks, and records activity for the keepalive.
type transport struct {
	io.ReadWriteCloser

	// idle is the callback of the Read in progress. idleMu is needed because the closing handshake also reads.
	idleMu sync.Mutex
	idle   func()

	mu       sync.Mutex
	out      batchWriter
	batching bool // a message has been written and not yet flushed

	reading  atomic.Bool // the reader is blocked on the network
	writing  atomic.Bool // a writer is blocked on the network
	received atomic.Bool // bytes were received since the last probe
	sent     atomic.Bool // bytes were sent since the last probe
}

func (w *transport) attach(conn io.ReadWriteCloser) {
	w.ReadWriteCloser = conn
	w.out.writer = writerFunc(func(p []byte) (int, error) {
		w.writing.Store(true)
		n, err := conn.Write(p)
		w.writing.Store(false)
		w.sent.Store(true)
		return n, err
	})
}

func (w *transport) setIdle(idle func()) {
	w.idleMu.Lock()
	w.idle = idle
	w.idleMu.Unlock()
}

func (w *transport) Read(p []byte) (int, error) {
	w.idleMu.Lock()
	if w.idle != nil {
		w.idle()
	}
	w.idleMu.Unlock()
	w.reading.Store(true)
	n, err := w.ReadWriteCloser.Read(p)
	w.reading.Store(false)
	w.received.Store(true)
	return n, err
}

// Write buffers p only within a batch, so that ping, pong and close frames are sent immediately.
func (w *transport) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.out.write(p)
	if err == nil && !w.batching {
		err = w.out.flush()
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *transport) beginBatch() {
	w.mu.Lock()
	w.batching = true
	w.mu.Unlock()
}

func (w *transport) flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.batching = false
	return w.out.flush()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// upgradeRoundTripper attaches a transport to the connection that a client upgrades.
type upgradeRoundTripper struct {
	http.RoundTripper
	transport *transport
}

func (t upgradeRoundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if conn, ok := response.Body.(io.ReadWriteCloser); ok {
		t.transport.attach(conn)
		response.Body = t.transport
	}
	return response, nil
}

// upgradeHijacker attaches a transport to the connection that a server upgrades.
type upgradeHijacker struct {
	http.ResponseWriter
	transport *transport
}

func (h upgradeHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.transport.attach(conn)
	buffered.Writer.Reset(h.transport)
	return transportConn{conn, h.transport}, buffered, nil
}

type transportConn struct {
	net.Conn
	transport *transport
}

func (c transportConn) Read(p []byte) (int, error)  { return c.transport.Read(p) }
func (c transportConn) Write(p []byte) (int, error) { return c.transport.Write(p) }
