package mcpbridge

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/executord/executord/proto/envelope"
	"github.com/executord/executord/secrets"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMessagesAreRelayedByteForByte(t *testing.T) {
	const params = `{"z":9007199254740993, "name" : "mirror","a":1.10e+2,"s":"\u00e9é<\/"}`
	c := newFixture(t, Config{}).connect().performHandshake()
	for _, id := range []string{"9007199254740993", `"abc"`, `"\u00e9é"`, "-0", `""`} {
		got := c.send(`{"extra":1,"params":%s,"method":"tools/call","id":%s,"jsonrpc":"2.0"}`, params, id).readMessage().raw
		if expected := `{"result":{"content":[],"structuredContent":` + params + `},"jsonrpc":"2.0","id":` + id + `}`; got != expected {
			t.Errorf("got      %s\nexpected %s", got, expected)
		}
	}
}

func TestReencodedIDMatchesItsRequest(t *testing.T) {
	c := newFixture(t, Config{}).connect().performHandshake().callTool("9007199254740993", "hold", "").callTool(`"\u00e9"`, "hold", "")
	c.printLine(1, `{"jsonrpc":"2.0","id":9007199254740992,"result":{}}`).expectResult("9007199254740993")
	c.expectResult(1)
	c.printLine(2, `{"jsonrpc":"2.0","id":"é","result":{}}`).expectResult(`"é"`)
}

func TestInvalidStdoutAndStderrAreBoundedAndDoNotFailCalls(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	f := newFixture(t, Config{Log: zap.New(core)}, "-banner", "Starting with "+secret)
	c := f.connect().performHandshake()
	for _, invalidLine := range []string{
		`{"level":30,"method":"GET"}`, `{"id":1,"result":"not ours"}`, `[1]`, `{"jsonrpc":"2.0"`, strings.Repeat("long ", 1000),
	} {
		if got := c.printLine(1, invalidLine).expectResult(1); got != "printed" {
			t.Fatalf("got %q", got)
		}
	}
	c.callTool(2, "stdout", `"text":"noise","count":50000`).expectResult(2)
	c.callTool(3, "stderr", `"text":"noise $TOKEN","count":50000`).expectResult(3)
	f.stop()
	assert.Contains(t, fmt.Sprint(logs.All()[0].ContextMap()), "Starting with [redacted:TOKEN]")
	if stderr := f.Stderr(); len(stderr) != historySize || !strings.HasSuffix(stderr, "noise [redacted:TOKEN]\n") || logs.Len() > 10*logBurst {
		t.Errorf("kept %d bytes of stderr and %d log lines", len(stderr), logs.Len())
	}
}

func TestOversizedMessagesFailOnlyTheirRequest(t *testing.T) {
	c := newFixture(t, Config{Limit: 4096}).connect().performHandshake()
	c.callTool(1, "big", `"count":100000`).expectError(1, -32006, "4096 bytes", "max_mcp_frame_bytes")
	c.callTool(2, "echo", `"text":"`+strings.Repeat("x", 5000)+`"`).expectError(2, -32006, "4096 bytes")
	c.sendRequest(3, "ping").expectResult(3)
}

func TestMalformedFramesAreRejectedAndNotForwarded(t *testing.T) {
	c := newFixture(t, Config{}).connect().performHandshake()
	c.send(`{"id":1,`).expectError("null", -32700)
	c.send(`{"id":2}`).expectError(2, -32600)
	c.send(`{"jsonrpc":"2.0","error":{"code":-32700,"message":"a response is never answered"}}`)
	c.send(`{"id":{},"method":"ping"}`).expectError("null", -32600)
	c.send(`[]`).expectError("null", -32600)
	if got := c.callTool(3, "received", "").expectResult(3); strings.Count(got, "\n") != 2 {
		t.Errorf("the process was sent: %s", got)
	}
}

func TestCancelledCallIsReleasedAndLateResponseIsDropped(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect().performHandshake().callTool(1, "hold", "").cancelRequest(1)
	if call := testkit.Receive(t, f.calls); call.Outcome != OutcomeCancelled || f.Status().Pending != 0 {
		t.Fatalf("audited %+v, with %d pending", call, f.Status().Pending)
	}
	c.callTool(2, "release", "").expectResult(2)
	c.callTool(3, "fail", `"text":"no"`).expectResult(3)
	if ok, failed := <-f.calls, <-f.calls; ok.Outcome != OutcomeOK || failed.Outcome != OutcomeToolError {
		t.Errorf("audited %+v and %+v", ok, failed)
	}
}

func TestProgressAfterResultDoesNotRestartProcess(t *testing.T) {
	const lateProgress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":2}}`
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	pid := c.callTool(1, "pid", "").expectResult(1)
	if got := c.printLine(2, lateProgress).readMessage().raw; got != lateProgress {
		t.Errorf("got %s", got)
	}
	c.expectResult(2)
	if c.callTool(3, "pid", "").expectResult(3) != pid {
		t.Error("the late notification restarted the process")
	}
}

func TestPendingAndAbandonedRequestsAreBounded(t *testing.T) {
	c := newFixture(t, Config{}).connect().performHandshake()
	for id := range MaxPending {
		c.callTool(id, "hold", "")
	}
	c.sendRequest(-1, "ping").expectError(-1, -32009, "4096 requests")
	for id := range MaxPending {
		c.cancelRequest(id)
	}
	// This overflows the set of abandoned ids. No late response may be matched to the new request.
	if got := c.callTool(-2, "hold", "").cancelRequest(-2).callTool(5, "release", "").expectResult(5); got != fmt.Sprint(MaxPending+1) {
		t.Errorf("got %q", got)
	}
}

func TestBatchIsRelayedUnchangedAndTracked(t *testing.T) {
	const batch = `[{"jsonrpc":"2.0","id":1,"method":"ping"} , {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"hold"}}]`
	f := newFixture(t, Config{})
	c := f.connect().performHandshake()
	c.send(batch).expectResult(1)
	assert.Contains(t, c.callTool(3, "received", "").expectResult(3), batch)
	const responses = `[{"jsonrpc":"2.0","id":2,"result":{}}]`
	if got := c.printLine(4, responses).readMessage().raw; got != responses {
		t.Errorf("got %s", got)
	}
	c.expectResult(4)
	if f.Status().Pending != 0 {
		t.Errorf("%d are pending", f.Status().Pending)
	}
}

func TestOnlyAllowedToolsReachTheServer(t *testing.T) {
	c := newFixture(t, Config{AllowTool: func(name string) bool { return name == "received" }}).connect().performHandshake()
	c.callTool(1, "env", "").expectError(1, -32001, `"env"`, "servers.fake.tools")
	c.send(`{"id":2,"method":"tools\/call","params":{"name":"env"}}`).expectError(2, -32001)
	c.send(`{"id":3,"method":"tools/call","params":{"name":"received","Name":"env"}}`).expectError(3, -32600)
	c.send(`{"id":4,"method":"ping","METHOD":"tools/call","params":{"name":"env"}}`).expectError(4, -32600)
	c.send(`[{"id":5,"method":"tools/call","params":{"name":"env"}}]`).expectError(5, -32001)
	c.send(`{"method":"tools/call","params":{"name":"env"}}`)
	if got := c.callTool(6, "received", "").expectResult(6); strings.Contains(got, "env") {
		t.Errorf("the process was sent: %s", got)
	}
}

func TestSecretIsMaskedInResults(t *testing.T) {
	if got := newFixture(t, Config{}).connect().performHandshake().callTool(1, "env", "").expectResult(1); got != "TOKEN=[redacted:TOKEN]" {
		t.Errorf("got %q", got)
	}
}

func TestMaskKeepsIDsNamesAndBinaryData(t *testing.T) {
	redactor := secrets.NewRedactor()
	redactor.Add("K", secrets.NewValue("n123456789"))
	redactor.Add("N", secrets.NewValue("99887766"))
	replacer := strings.NewReplacer("KEEP", "n123456789", "BLOB", base64.StdEncoding.EncodeToString([]byte("n123456789")))
	for _, template := range []string{
		`{"id":"KEEP","result":{"HIDE" : ["a HIDE b HIDE",9988776],"tools":[{"name":"KEEP","description":"HIDE"}]}}`,
		`{"id":1,"result":{"content":[{"data":"BLOB","type":"image"},{"type":"text","data":"HIDE"},{"resource":{"blob":"BLOB","text":"HIDE"}}]}}`,
		`{"id":1,"result":{"contents":[{"blob":"BLOB"}],"structuredContent":{"id":"HIDE","name":"HIDE","blob":"HIDE"}}}`,
		`[{"method":"notifications/message","params":{"data":"HIDE","progressToken":"KEEP"}},{"id":1,"error":{"data":"\"HIDE\""}}]`,
	} {
		template = replacer.Replace(template)
		got := MaskSecrets(redactor, []byte(strings.ReplaceAll(template, "HIDE", "n123456789")))
		if expected := strings.ReplaceAll(template, "HIDE", "[redacted:K]"); string(got) != expected {
			t.Errorf("got      %s\nexpected %s", got, expected)
		}
	}
}

func FuzzMaskKeepsJSONValid(f *testing.F) {
	f.Add(`{"id":1,"result":"a\n123456789 \u00e9"}`, "n123456789")
	f.Add(`{"id":1,"result":["12345\u00e9",  "b"]}`, `12345\u00`)
	f.Add(`{"id":1,"result":["12345","678"]}`, `12345","678`)
	f.Fuzz(func(t *testing.T, msg, value string) {
		if _, err := envelope.Scan([]byte(msg)); err != nil {
			return
		}
		redactor := secrets.NewRedactor()
		redactor.Add(`odd"name`, secrets.NewValue(value))
		if masked := MaskSecrets(redactor, []byte(msg)); !json.Valid(masked) {
			t.Errorf("%s became %s", msg, masked)
		}
	})
}

func TestMalformedToolResultIsAuditedAsAnError(t *testing.T) {
	for result, expected := range map[string]Outcome{
		`{"content":[],"isError":"true"}`: OutcomeError,
		`{"error":"disk full"}`:           OutcomeError,
		`null`:                            OutcomeError,
		`{"more":1,"content":[]}`:         OutcomeOK,
		`{"task":{"taskId":"a"}}`:         OutcomeOK,
		`{"resultType":"input_required","inputRequests":{}}`: OutcomeOK,
	} {
		t.Run(result, func(t *testing.T) {
			f := newFixture(t, Config{})
			f.connect().performHandshake().printLine(1, `{"jsonrpc":"2.0","id":1,"result":`+result+`}`).readMessage()
			if call := testkit.Receive(t, f.calls); call.Outcome != expected {
				t.Errorf("the outcome is %s, expected %s", call.Outcome, expected)
			}
		})
	}
}
