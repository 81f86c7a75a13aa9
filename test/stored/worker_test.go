//go:build linux

package stored

import (
	"bufio"
	"cmp"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

// startWorker runs the worker behind a proxy that makes service resemble the one that the fixture was written
// against. fixtureIDs maps each id of service to the id that the fixture has for it. If acknowledgedAt
// is not empty, work items appear to have had an earlier lease that was acknowledged at that time.
func (f *fixture) startWorker(service *fakeclaude.Service, fixtureIDs map[string]string, acknowledgedAt string) {
	var requestPairs, responsePairs []string
	for serviceID, fixtureID := range fixtureIDs {
		requestPairs = append(requestPairs, fixtureID, serviceID)
		responsePairs = append(responsePairs, serviceID, fixtureID)
	}
	if acknowledgedAt != "" {
		for _, key := range []string{`"acknowledged_at":`, `"started_at":`} {
			responsePairs = append(responsePairs, key+"null", key+`"`+acknowledgedAt+`"`)
		}
	}
	proxy := httptest.NewServer(newRewritingProxy(service.URL, strings.NewReplacer(requestPairs...), strings.NewReplacer(responsePairs...)))
	f.t.Cleanup(proxy.Close)
	config := f.writeTempFile("mcp.json", `{"mcpServers": {}}`)
	f.startCommand("executord-claude", service.Env(), "--base-url", proxy.URL, "worker", "--config", config)
}

// newRewritingProxy forwards requests to targetURL. It rewrites responses line by line, so that event streams are not buffered.
func newRewritingProxy(targetURL string, requestReplacer, responseReplacer *strings.Replacer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		request := assert.Must(http.NewRequestWithContext(r.Context(), r.Method, targetURL+requestReplacer.Replace(r.URL.RequestURI()),
			strings.NewReader(requestReplacer.Replace(string(body)))))
		request.Header = r.Header
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer response.Body.Close()
		w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
		w.WriteHeader(response.StatusCode)
		for reader := bufio.NewReader(response.Body); err == nil; {
			w.(http.Flusher).Flush()
			var line string
			line, err = reader.ReadString('\n')
			_, _ = responseReplacer.WriteString(w, line) // a disconnect also cancels the read
		}
	}
}

// addSession adds a session whose model runs commands in one step. It returns the ids of the session and of
// its calls, and a channel that receives the results.
func addSession(t *testing.T, service *fakeclaude.Service, resources []object, commands ...string) (
	sessionID string, callIDs []string, results <-chan []fakeclaude.Result,
) {
	t.Helper()
	var calls []fakeclaude.Call
	for _, command := range commands {
		calls = append(calls, fakeclaude.Call{Name: "bash", Input: string(assert.Must(json.Marshal(object{"command": command})))})
	}
	done := make(chan []fakeclaude.Result, 1)
	sessionID = service.AddSession(fakeclaude.SessionOptions{
		Resources: resources,
		Model:     func(turn *fakeclaude.Turn) { done <- turn.CallAll(calls...) },
	})
	testkit.WaitUntil(t, "the model's calls", func() bool { return len(service.Events(sessionID, "agent.tool_use")) == len(calls) })
	for _, event := range service.Events(sessionID, "agent.tool_use") {
		callIDs = append(callIDs, event["id"].(string))
	}
	return sessionID, callIDs, done
}

func TestWorkerRecoversV1OutboxAndLeaseMarkers(t *testing.T) {
	const (
		unknownOutcome = "outcome unknown"
		otherLease     = "2027-01-09T23:00:00.000000Z"
		// The fixture's calls are delivered, rejected, undelivered and running, in this order.
		rejected    = "output of rejected\n"
		undelivered = "output of undelivered <é&>\n"
	)
	// Each session has one more call than the fixture records. It runs only if a marker shows that the
	// previous lease was served with this outbox.
	for name, c := range map[string]struct {
		session        string // a key of manifest.json
		acknowledgedAt string // the default is the time in the session's marker
		expected       []string
	}{
		"delivered marker": {"busy", "", []string{unknownOutcome, rejected, undelivered, unknownOutcome, "run\n"}},
		"delivered marker for another lease": {
			"busy", otherLease, []string{unknownOutcome, rejected, undelivered, unknownOutcome, unknownOutcome},
		},
		"pending marker":                   {"idle", "", []string{"run\n"}},
		"pending marker for another lease": {"idle", otherLease, []string{unknownOutcome}},
	} {
		t.Run(name, func(t *testing.T) {
			f := restoreFixture(t, "v1/worker-outbox")
			var manifest map[string]struct {
				SessionID      string   `json:"session_id"`
				AcknowledgedAt string   `json:"acknowledged_at"`
				CallIDs        []string `json:"call_ids"`
			}
			f.decodeFile("manifest.json", &manifest)
			session := manifest[c.session]

			service := fakeclaude.Start(t, fakeclaude.Options{})
			commands := slices.Repeat([]string{"echo run >> runs; cat runs"}, len(c.expected))
			sessionID, callIDs, results := addSession(t, service, nil, commands...)
			fixtureIDs := map[string]string{sessionID: session.SessionID}
			for i, fixtureID := range session.CallIDs {
				fixtureIDs[callIDs[i]] = fixtureID
			}
			f.startWorker(service, fixtureIDs, cmp.Or(c.acknowledgedAt, session.AcknowledgedAt))

			var got []string
			for _, result := range testkit.Receive(t, results) {
				if result.IsError {
					result.Text, _, _ = strings.Cut(result.Text, ":")
				}
				got = append(got, result.Text)
			}
			assert.Equal(t, got, c.expected)
		})
	}
}

// Without the record of the last sync, the worker would treat both edits as conflicts and upload the deleted memory again.
func TestWorkerSyncsV1MemoryCopy(t *testing.T) {
	const fixtureSessionID, fixtureStoreID = "sesn_v1_0012", "memstore_v1_0001"
	f := restoreFixture(t, "v1/memory")
	service := fakeclaude.Start(t, fakeclaude.Options{})
	storeID := service.AddStore("notes", map[string]string{
		"/edited-locally.md": "original 1\n", "/edited-remotely.md": "remote edit\n", "/unchanged.md": "original 4\n",
	})
	resources := []object{{"type": "memory_store", "memory_store_id": storeID, "access": "read_write"}}
	sessionID, _, results := addSession(t, service, resources, "true")

	fixtureIDs := map[string]string{sessionID: fixtureSessionID, storeID: fixtureStoreID}
	memoryIDs := map[any]string{"/edited-locally.md": "mem_v1_0006", "/edited-remotely.md": "mem_v1_0008", "/unchanged.md": "mem_v1_0004"}
	env := []string{"ANTHROPIC_BASE_URL=" + service.URL, "ANTHROPIC_API_KEY=" + fakeclaude.APIKey}
	listing := f.runCommand("executord-claude", env, "--json", "memory", "ls", storeID)
	for _, memory := range decodeJSON[map[string][]object](t, listing)["data"] {
		fixtureIDs[memory["id"].(string)] = memoryIDs[memory["path"]]
	}
	f.startWorker(service, fixtureIDs, "")
	result := testkit.Receive(t, results)[0]
	assert.Equal(t, result.IsError, false, result.Text)
	assert.NotContains(t, result.Text, ".md") // a note about a conflict names the file

	expected := map[string]string{
		"/edited-locally.md": "local edit\n", "/created-locally.md": "new file\n",
		"/edited-remotely.md": "remote edit\n", "/unchanged.md": "original 4\n",
	}
	assert.Equal(t, service.Memories(storeID), expected, "the store")
	localCopy := map[string]string{}
	for path, content := range readTree(t, filepath.Join(f.home, "memory", fixtureSessionID, fixtureStoreID, "files")) {
		localCopy["/"+path] = content
	}
	assert.Equal(t, localCopy, expected, "the local copy")
}
