//go:build linux

package stored

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

// startStubAPI serves fixed resources in place of fakeclaude, whose ids and timestamps cannot be set.
func startStubAPI(t *testing.T, handler http.HandlerFunc) (baseURL string, env []string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL, []string{
		"ANTHROPIC_BASE_URL=" + server.URL, "ANTHROPIC_API_KEY=" + fakeclaude.APIKey, "ANTHROPIC_WEBHOOK_SIGNING_KEY=" + fakeclaude.SigningKey,
	}
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, value) // the client may have disconnected
}

// The attempt's file name is a hash of the encoded request, so a change in JSON escaping would create a second session.
func TestStartResumesV1Attempt(t *testing.T) {
	const attemptID = "CK2Y5SMS5UG7BMINL6S4VA6B2R"
	f := restoreFixture(t, "v1/attempts")
	baseURL, env := startStubAPI(t, func(w http.ResponseWriter, r *http.Request) {
		// The search starts one hour before the attempt's start time.
		if r.Method != http.MethodGet || r.URL.Path != "/v1/sessions" || r.FormValue("created_at[gte]") != "2027-01-09T19:19:47Z" {
			t.Errorf("got %s %s, expected a search for the attempt's session", r.Method, r.URL)
			http.NotFound(w, r)
			return
		}
		writeJSON(w, object{"data": []object{
			{"id": "sesn_other", "status": "idle", "metadata": object{"executord_attempt": "OTHER"}},
			{"id": "sesn_recovered", "status": "idle", "metadata": object{"executord_attempt": attemptID}},
		}})
	})
	var manifest struct {
		Request string `json:"request"`
	}
	f.decodeFile("manifest.json", &manifest)
	f.rebindFile(baseURL, func(baseURL string) string {
		return fmt.Sprintf("claude/attempts/%x-%s.json", sha256.Sum256([]byte(baseURL+"\n"+manifest.Request)), attemptID)
	})

	output := f.runCommand("executord-claude", env, "start", "--agent", "agent_1", "--environment", "env_1",
		"--events", f.writeTempFile("events.json", f.readFile("events.json")), "-m", "is 1 < 2 && é > e?")
	assert.Contains(t, output, "sesn_recovered\n")
	assert.Equal(t, readTree(t, filepath.Join(f.home, "claude", "attempts")), map[string]string{}, "remaining attempts")
}

func TestWebhooksResumesFromV1Store(t *testing.T) {
	f := restoreFixture(t, "v1/webhooks")
	var resources map[string]jsontext.Value // by URL path
	f.decodeFile("resources.json", &resources)
	queuedResource := decodeJSON[object](t, string(resources["/v1/environments/env_queued"]))
	resources["/v1/environments/env_renamed"] = jsontext.Value(`{"type":"environment","id":"env_renamed","name":"new name"}`)
	resources["/v1/environments/env_pending"] = jsontext.Value(`{"type":"environment","id":"env_pending"}`)

	// The first pass removes the ids of old webhooks, so the API blocks until the duplicates have been sent.
	unblocked := make(chan struct{})
	unblock := sync.OnceFunc(func() { close(unblocked) })
	defer unblock()
	baseURL, env := startStubAPI(t, func(w http.ResponseWriter, r *http.Request) {
		<-unblocked
		if resource, ok := resources[r.URL.Path]; ok {
			writeJSON(w, resource)
			return
		}
		var page []jsontext.Value
		for resourcePath, resource := range resources {
			// env_pending is not listed, so only its stored webhook leads to it.
			if path.Dir(resourcePath) == r.URL.Path && path.Base(resourcePath) != "env_pending" {
				page = append(page, resource)
			}
		}
		writeJSON(w, object{"data": page})
	})
	f.rebindFile(baseURL, func(baseURL string) string {
		return fmt.Sprintf("claude/webhooks-%.8x.db", sha256.Sum256([]byte(baseURL)))
	})

	execLog := f.writeTempFile("exec.log", "")
	process := f.startCommand("executord-claude", append(env, "EXEC_LOG="+execLog),
		"webhooks", "--listen", "127.0.0.1:0", "--interval", "1h", "--exec", `cat >> "$EXEC_LOG"`)
	process.WaitForOutput(`"address"`)
	address := regexp.MustCompile(`"address":"([^"]+)"`).FindStringSubmatch(process.Output())[1]
	for i := range 4 { // each would report a deletion if its id were not stored
		postWebhook(t, address, fmt.Sprint("whe_", i+1), "environment.deleted", "env_unchanged")
	}
	unblock()

	// env_unchanged and sesn_idle match their digests. memstore_deleted is listed again, but its tombstone is final.
	expected := map[string]change{
		"env_renamed":        {Type: "environment", Resource: object{"type": "environment", "id": "env_renamed", "name": "new name"}},
		"env_pending":        {Type: "environment", Resource: object{"type": "environment", "id": "env_pending"}},
		"memstore_pending":   {Type: "memory_store", Deleted: true},
		"memstore_not_found": {Type: "memory_store", Resource: object{"type": "memory_store", "id": "memstore_not_found"}},
	}
	expectedCommands := maps.Clone(expected)
	expectedCommands["env_queued"] = change{Type: "environment", Resource: queuedResource}
	readExecLog := func() string { return string(assert.Must(os.ReadFile(execLog))) }
	process.WaitForOutput("pass complete")
	assert.Equal(t, parseChanges(t, process.Output()), expected, "printed changes")
	testkit.WaitUntil(t, "the commands to run", func() bool { return strings.Count(readExecLog(), "\n") >= len(expectedCommands) })
	process.Signal(syscall.SIGTERM)
	assert.Equal(t, process.Wait(), 0, "exit code")
	assert.Equal(t, parseChanges(t, readExecLog()), expectedCommands, "changes passed to --exec")
}

func postWebhook(t *testing.T, address, eventID, eventType, resourceID string) {
	t.Helper()
	body := assert.Must(json.Marshal(object{"id": eventID, "data": object{"type": eventType, "id": resourceID}}))
	request := assert.Must(http.NewRequestWithContext(testkit.Context(t), http.MethodPost, "http://"+address, bytes.NewReader(body)))
	request.Header = fakeclaude.Webhook{ID: eventID, Body: body}.Sign(time.Now())
	response, err := http.DefaultClient.Do(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, response.StatusCode, http.StatusOK)
}

// change is a line that the webhooks command prints, without its id.
type change struct {
	Type     string `json:"type"`
	Deleted  bool   `json:"deleted"`
	Resource object `json:"resource"`
}

// parseChanges returns the changes in output by resource id, and skips log lines. A repeated id fails the test.
func parseChanges(t *testing.T, output string) map[string]change {
	t.Helper()
	changes := map[string]change{}
	for line := range strings.Lines(output) {
		if members := decodeJSON[object](t, line); members["level"] == nil {
			id := members["id"].(string)
			if _, isRepeated := changes[id]; isRepeated {
				t.Errorf("resource %s was reported twice", id)
			}
			changes[id] = decodeJSON[change](t, line)
		}
	}
	return changes
}
