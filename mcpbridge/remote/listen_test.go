package remote_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

const resourceUpdatedEvent = `data: {"jsonrpc":"2.0","method":"notifications/resources/updated"}` + "\n\n"

// connectWithListenHandler connects to a stateful SDK server whose GET requests are served by handleGET.
// attempt counts from 1. The returned channel receives the headers of each GET request.
func connectWithListenHandler(t *testing.T, handleGET func(w http.ResponseWriter, attempt int)) (*fixture, <-chan http.Header) {
	handler := newSDKServer().newStreamableHandler(t, mcp.StreamableHTTPOptions{})
	headers := make(chan http.Header, 64)
	var attemptCount atomic.Int32
	f := newFixture(t, startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			handler.ServeHTTP(w, r)
			return
		}
		headers <- r.Header
		w.Header().Set("Content-Type", "text/event-stream")
		handleGET(w, int(attemptCount.Add(1)))
	})).URL, nil)
	f.assertCallSucceeds(f.newClient())
	return f, headers
}

func TestListenStreamParsesEventsAndResumesFromLastEventID(t *testing.T) {
	t.Parallel()
	const retryDelay = 1200 * time.Millisecond // longer than the first backoff interval
	startTime := time.Now()
	f, headers := connectWithListenHandler(t, func(w http.ResponseWriter, attempt int) {
		if attempt > 1 {
			fmt.Fprint(w, strings.TrimSpace(resourceUpdatedEvent)) // terminated by EOF
			return
		}
		fmt.Fprintf(w, ": comment\n\nid: 6\nretry: %d\ndata:\n\nevent: other\ndata: not JSON\n\n", retryDelay.Milliseconds())
		fmt.Fprint(w, "id: 7\r\nevent: message\r\ndata: {\"jsonrpc\":\"2.0\",\r\ndata:\"method\":\"notifications/message\"}\r\n\r\n")
	})
	first := testkit.Receive(t, headers)
	assert.Equal(t, first.Get("Accept"), "text/event-stream")
	assert.Equal(t, first.Get("Last-Event-ID"), "")
	if first.Get("Mcp-Session-Id") == "" || first.Get("Mcp-Protocol-Version") == "" {
		t.Errorf("the session headers are missing from %v", first)
	}
	f.waitForNotification("notifications/message")

	assert.Equal(t, testkit.Receive(t, headers).Get("Last-Event-ID"), "7")
	if elapsed := time.Since(startTime); elapsed < retryDelay {
		t.Errorf("reconnected after %s, expected at least %s", elapsed, retryDelay)
	}
	f.waitForNotification("notifications/tools/list_changed")
	f.waitForNotification("notifications/resources/updated")
}

func TestListenStreamReopensWithoutLastEventIDAfterInvalidEvent(t *testing.T) {
	t.Parallel()
	for name, data := range map[string]string{
		"not JSON":  "?",
		"oversized": `{"jsonrpc":"2.0","method":"` + strings.Repeat("x", maxMessageBytes) + `"}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, headers := connectWithListenHandler(t, func(w http.ResponseWriter, attempt int) {
				if attempt == 1 {
					fmt.Fprintf(w, "id: 1\n\ndata: %s\n\n", data)
				}
				fmt.Fprint(w, resourceUpdatedEvent)
			})
			testkit.Receive(t, headers)
			assert.Equal(t, testkit.Receive(t, headers).Get("Last-Event-ID"), "")
			f.waitForNotification("notifications/resources/updated")
		})
	}
}

func TestListenStreamDropsRejectedLastEventID(t *testing.T) {
	t.Parallel()
	_, headers := connectWithListenHandler(t, func(w http.ResponseWriter, attempt int) {
		if attempt == 2 {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		fmt.Fprint(w, "id: 1\n\n")
	})
	sessionID := testkit.Receive(t, headers).Get("Mcp-Session-Id")
	assert.Equal(t, testkit.Receive(t, headers).Get("Last-Event-ID"), "1")
	third := testkit.Receive(t, headers)
	assert.Equal(t, third.Get("Last-Event-ID"), "")
	assert.Equal(t, third.Get("Mcp-Session-Id"), sessionID)
}

func TestListenStreamIsRetriedOnlyAfterServerError(t *testing.T) {
	t.Parallel()
	respondWith := func(status int) <-chan http.Header {
		_, headers := connectWithListenHandler(t, func(w http.ResponseWriter, _ int) { w.WriteHeader(status) })
		return headers
	}
	unsupported, unavailable := respondWith(http.StatusMethodNotAllowed), respondWith(http.StatusServiceUnavailable)
	for range 3 {
		testkit.Receive(t, unavailable)
	}
	assert.Equal(t, len(unsupported), 1, "GET requests to a server that responds with 405")
}
