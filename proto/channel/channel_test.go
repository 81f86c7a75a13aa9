package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testLimit = 2 << 20

type acceptedChannel struct {
	target Target
	conn   Conn
}

// fakeControlPlane accepts both per-server and multiplexed sockets.
type fakeControlPlane struct {
	*httptest.Server
	accepted   chan acceptedChannel
	muxCancels chan context.CancelFunc // each closes one multiplexed socket
}

func newFakeControlPlane(t *testing.T, start func(http.Handler) *httptest.Server) *fakeControlPlane {
	p := &fakeControlPlane{accepted: make(chan acceptedChannel, 64), muxCancels: make(chan context.CancelFunc, 8)}
	p.Server = start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		switch {
		case r.Header.Get("Authorization") != "Bearer token" || query.Get("channel") != "mcp" || query.Get("kept") != "1":
			http.Error(w, "refused", http.StatusForbidden)
		case IsMuxRequest(r):
			ctx, cancel := context.WithCancel(t.Context())
			p.muxCancels <- cancel
			_ = ServeMux(ctx, w, r, testLimit, func(target Target, conn Conn) error {
				if target.SessionID == "foreign" {
					return errors.New("not this executor's")
				}
				p.accepted <- acceptedChannel{target, conn}
				return nil
			})
		default:
			if conn, err := AcceptSocket(w, r, testLimit); err == nil {
				p.accepted <- acceptedChannel{Target{query.Get("session_id"), query.Get("server_key")}, conn}
			}
		}
	}))
	t.Cleanup(p.Close)
	return p
}

func (p *fakeControlPlane) newDialer(t *testing.T, newDialer func(DialConfig) Dialer, token string) Dialer {
	d := newDialer(DialConfig{Client: p.Client(), Limit: testLimit, Endpoint: func(context.Context) (string, string, error) {
		return "ws" + strings.TrimPrefix(p.URL, "http") + "/channel?kept=1", token, nil
	}})
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func (p *fakeControlPlane) openChannel(t *testing.T, d Dialer) (local, remote Conn) {
	t.Helper()
	target := Target{"s 1&x=é", "notes"}
	local, err := d.Open(testkit.Context(t), target)
	if err != nil {
		t.Fatal(err)
	}
	accepted := testkit.Receive(t, p.accepted)
	if accepted.target != target {
		t.Fatalf("the channel arrived as %+v", accepted.target)
	}
	t.Cleanup(func() { _ = errors.Join(local.Close(), accepted.conn.Close()) })
	return local, accepted.conn
}

// runForEachConnType runs test on every kind of Conn, with a function that opens a connected pair.
func runForEachConnType(t *testing.T, test func(t *testing.T, open func() (local, remote Conn))) {
	for name, newDialer := range map[string]func(DialConfig) Dialer{"socket": NewSocketDialer, "mux": NewMuxDialer} {
		for scheme, start := range map[string]func(http.Handler) *httptest.Server{"ws": httptest.NewServer, "wss": httptest.NewTLSServer} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				t.Parallel()
				p := newFakeControlPlane(t, start)
				d := p.newDialer(t, newDialer, "token")
				test(t, func() (Conn, Conn) { return p.openChannel(t, d) })
			})
		}
	}
	t.Run("pipe", func(t *testing.T) { test(t, func() (Conn, Conn) { return Pipe(testLimit) }) })
}

func newSizedMessage(id, size int) string {
	frame := fmt.Sprintf(`{"result":{"id":0,"text":"%%s"},"jsonrpc":"2.0","id":%d}`, id)
	return fmt.Sprintf(frame, strings.Repeat("x", max(0, size-len(frame)+2)))
}

func sendAll(t *testing.T, to Conn, messages ...string) {
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	senders.Go(func() {
		for _, msg := range messages {
			_ = to.Write([]byte(msg)) // the reader's expectations fail if this does
		}
		_ = to.Flush()
	})
}

func expectMessage(t *testing.T, from Conn, expected string) {
	t.Helper()
	if got, err := from.Read(nil); err != nil || string(got) != expected {
		t.Fatalf("read %d bytes (%.80s), %v; expected %d bytes (%.80s)", len(got), got, err, len(expected), expected)
	}
}

func TestMessagesOfEverySizeArriveIntactAndInOrder(t *testing.T) {
	var messages []string
	for i, size := range []int{
		60, idleBufferSize - 1, idleBufferSize, idleBufferSize + 1, 60, batchSize - 1, batchSize, 60, 60, streamWindow + 1, testLimit, 60,
	} {
		messages = append(messages, newSizedMessage(i, size))
	}
	runForEachConnType(t, func(t *testing.T, open func() (Conn, Conn)) {
		local, remote := open()
		for _, direction := range [][2]Conn{{local, remote}, {remote, local}} {
			sendAll(t, direction[0], messages...)
			for _, expected := range messages {
				expectMessage(t, direction[1], expected)
			}
		}
	})
}

func TestOversizedMessageDoesNotCloseConn(t *testing.T) {
	runForEachConnType(t, func(t *testing.T, open func() (Conn, Conn)) {
		local, remote := open()
		sendAll(t, local, newSizedMessage(7, testLimit+1), newSizedMessage(8, 2*testLimit), newSizedMessage(9, 100))
		for _, expected := range []TooLargeError{{ID: []byte("7"), Size: testLimit + 1}, {ID: []byte("8"), Size: 2 * testLimit}} {
			var got *TooLargeError
			if _, err := remote.Read(nil); !errors.As(err, &got) || string(got.ID) != string(expected.ID) || got.Size != expected.Size {
				t.Fatalf("got %v (%+v), expected id %s and size %d", err, got, expected.ID, expected.Size)
			}
		}
		expectMessage(t, remote, newSizedMessage(9, 100))
	})
}

func TestIdleIsCalledBeforeReadBlocks(t *testing.T) {
	runForEachConnType(t, func(t *testing.T, open func() (Conn, Conn)) {
		local, remote := open()
		// Nothing is sent until Read calls idle.
		got, err := remote.Read(sync.OnceFunc(func() { sendAll(t, local, `{"method":"a"}`) }))
		if err != nil || string(got) != `{"method":"a"}` {
			t.Fatalf("got %s, %v", got, err)
		}
	})
}

func TestCloseDeliversFlushedMessagesAndFailsReads(t *testing.T) {
	runForEachConnType(t, func(t *testing.T, open func() (Conn, Conn)) {
		local, remote := open()
		done := make(chan error)
		go func() { _, err := local.Read(nil); done <- err }()
		if err := Send(local, []byte(newSizedMessage(1, 100))); err != nil {
			t.Fatal(err)
		}
		go func() { done <- errors.Join(errors.New("closed"), local.Close()) }()
		expectMessage(t, remote, newSizedMessage(1, 100))
		if _, err := remote.Read(nil); err == nil || testkit.Receive(t, done) == nil || testkit.Receive(t, done) == nil {
			t.Fatal("a read succeeded after Close")
		}
	})
}

func TestStalledChannelDoesNotBlockOthers(t *testing.T) {
	runForEachConnType(t, func(t *testing.T, open func() (Conn, Conn)) {
		stalled, _ := open()
		local, remote := open()
		writeErr := make(chan error)
		go func() {
			var err error
			for msg := []byte(newSizedMessage(1, 256<<10)); err == nil; {
				err = Send(stalled, msg)
			}
			writeErr <- err
		}()
		for i := range 50 {
			sendAll(t, local, newSizedMessage(i, 100<<10))
			expectMessage(t, remote, newSizedMessage(i, 100<<10))
		}
		select {
		case err := <-writeErr:
			t.Fatalf("the stalled channel failed instead of waiting: %v", err)
		default:
		}
		_ = stalled.Close()
		_ = testkit.Receive(t, writeErr)
	})
}

func TestMuxSharesOneSocketAndRedialsIt(t *testing.T) {
	p := newFakeControlPlane(t, httptest.NewServer)
	d := p.newDialer(t, NewMuxDialer, "token")
	first, _ := p.openChannel(t, d)
	foreign, err := d.Open(t.Context(), Target{"foreign", "x"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := foreign.Read(nil); !errors.Is(err, io.EOF) || len(p.muxCancels) != 1 {
		t.Fatalf("a refused stream read %v, over %d sockets", err, len(p.muxCancels))
	}
	testkit.Receive(t, p.muxCancels)()
	if _, err := first.Read(nil); err == nil {
		t.Fatal("a stream outlived its socket")
	}
	local, remote := p.openChannel(t, d)
	sendAll(t, local, newSizedMessage(1, 100))
	expectMessage(t, remote, newSizedMessage(1, 100))
}

func TestRejectedDialErrorContainsHTTPStatus(t *testing.T) {
	p := newFakeControlPlane(t, httptest.NewServer)
	for _, newDialer := range []func(DialConfig) Dialer{NewSocketDialer, NewMuxDialer} {
		if _, err := p.newDialer(t, newDialer, "wrong").Open(t.Context(), Target{"s", "k"}); err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("got %v, expected a 403", err)
		}
	}
}

func TestSocketSendsOnlyUTF8(t *testing.T) {
	p := newFakeControlPlane(t, httptest.NewServer)
	local, remote := p.openChannel(t, p.newDialer(t, NewSocketDialer, "token"))
	sendAll(t, local, "{\"method\":\"caf\xe9\"}")
	expectMessage(t, remote, "{\"method\":\"caf\ufffd\"}")

	// Validation works in blocks, so each invalid sequence is tested at every offset of a block.
	for _, invalidSequence := range []string{"\xff", "\xc0\xaf", "\xe6\x97", "\xed\xa0\x80", "\xf4\x90\x80\x80"} {
		for offset := range 70 {
			before := "日本語" + strings.Repeat("a", offset)
			for _, after := range []string{"", strings.Repeat("é", 40)} {
				sendAll(t, local, before+invalidSequence+after)
				expectMessage(t, remote, before+"\ufffd"+after)
			}
		}
	}
}
