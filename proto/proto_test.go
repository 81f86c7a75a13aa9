package proto

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
)

func TestAssignDistinguishesEmptyFromOmittedServers(t *testing.T) {
	for _, servers := range [][]MCPServer{nil, {}} {
		encoded, err := json.Marshal(AssignParams{MCPServers: servers})
		var decoded AssignParams
		if err = errors.Join(err, Decode(encoded, &decoded)); err != nil || (decoded.MCPServers == nil) != (servers == nil) {
			t.Errorf("%#v was encoded as %s and decoded as %#v (%v)", servers, encoded, decoded.MCPServers, err)
		}
	}
}

func TestMalformedEntryDoesNotFailAssign(t *testing.T) {
	var assign AssignParams
	err := Decode([]byte(`{"metadata":{"egress":{}},"mcp_servers":[
		{"transport":{"secret_env":{"PIN":31337}},"server_key":"a"}, 7, {"server_key":"b","transport":{"command":"x"}}]}`), &assign)
	if err != nil || len(assign.MCPServers) != 3 {
		t.Fatalf("got %+v, %v", assign, err)
	}
	a, number, b := assign.MCPServers[0], assign.MCPServers[1], assign.MCPServers[2]
	if reason := fmt.Sprint(a.Invalid); a.ServerKey != "a" || !strings.Contains(reason, "secret_env") || strings.Contains(reason, "31337") {
		t.Errorf("key %q, reason %q", a.ServerKey, reason)
	}
	if number.Invalid == nil || b.Invalid != nil || b.Transport.Command != "x" {
		t.Errorf("got %+v and %+v", number, b)
	}
}

func TestStatusDetailRoundTrips(t *testing.T) {
	outage := NewUnavailableStatus("s", "notes", "start: exited")
	key, reason, ok := outage.ParseUnavailable()
	if outage.Detail != "mcp_unavailable: notes: start: exited" || key != "notes" || reason != "start: exited" || !ok {
		t.Errorf("%+v read as %q, %q, %v", outage, key, reason, ok)
	}
	key, reason, ok = StatusParams{Status: "error", Detail: "mcp_unavailable: notes"}.ParseUnavailable()
	if key != "notes" || reason != "" || !ok {
		t.Errorf("the bare form read as %q, %q, %v", key, reason, ok)
	}
	recovery := NewAvailableStatus("s", "notes")
	if key, ok := recovery.ParseAvailable(); recovery.Detail != "mcp_available: notes" || key != "notes" || !ok {
		t.Errorf("%+v read as %q, %v", recovery, key, ok)
	}
	if _, _, ok := recovery.ParseUnavailable(); ok {
		t.Error("a recovery read as an outage")
	}
}

func TestMillisDoesNotOverflow(t *testing.T) {
	if Millis(math.MaxInt64).Duration() <= 0 || Millis(math.MinInt64).Duration() != 0 {
		t.Error("an extreme value wrapped")
	}
}

func TestOnlyTransientErrorsAreRetryable(t *testing.T) {
	for err, expected := range map[error]bool{
		nil: false, errors.New("lost"): true, Errorf(CodeExecutorBusy, ""): true, Errorf(CodeTimeout, ""): true,
		Errorf(CodeInternalError, "").WithData(ErrorData{Retryable: true}): true, fmt.Errorf("x: %w", Errorf(CodeLeaseExpired, "")): false,
	} {
		if IsRetryable(err) != expected {
			t.Errorf("Retryable(%v) is not %v", err, expected)
		}
	}
}
