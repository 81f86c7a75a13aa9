package builtins

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func (f *fixture) startProcess(params proto.ProcessStartParams) (*harness.Process, proto.ProcessState) {
	f.Helper()
	p, state, err := f.session.StartProcess(f.ctx, params)
	assert.NoError(f, err)
	return p, state
}

func TestProcessSurvivesReconnect(t *testing.T) {
	t.Parallel()
	for _, machineScope := range []bool{false, true} {
		f := newFixture(t, options{machineScope: machineScope})
		p, state := f.startProcess(proto.ProcessStartParams{Argv: []string{"cat"}, Stdin: "open", Stderr: "merge"})
		if state.State != proto.ProcessRunning || state.Stderr != "merge" || state.Pid == 0 {
			t.Errorf("started: %+v", state)
		}
		f.plane.DropWebSockets()
		if processes, err := f.session.ListProcesses(f.ctx); err != nil || len(processes) != 1 || processes[0].Pid != state.Pid {
			t.Errorf("listed: %+v, %v", processes, err)
		}
		assert.NoError(f, p.Write(f.ctx, []byte("hello")))
		readResult, err := p.Read(f.ctx, "stdout", 0, time.Minute)
		if err != nil || string(readResult.Data) != "hello" || readResult.NextCursor != 5 || readResult.EOF {
			t.Errorf("read: %+v, %v", readResult, err)
		}
		assert.NoError(f, p.CloseStdin(f.ctx))
		readResult, err = p.Read(f.ctx, "stdout", 5, time.Minute)
		if err != nil || !readResult.EOF || readResult.State != proto.ProcessExited || *readResult.ExitCode != 0 {
			t.Errorf("at the end: %+v, %v", readResult, err)
		}
	}
}

func TestProcessWireFormatAndErrors(t *testing.T) {
	t.Parallel()
	f := newFixture(t, options{})
	for _, c := range [][3]string{
		{proto.MethodProcessStart, `"process_id":"a","argv":["sleep","1000"]`,
			`"state":"running","exit_code":null,"exit_signal":null,"cursors":{"stdout":0,"stderr":0}`},
		{proto.MethodProcessRead, `"process_id":"a","stream":"stderr","cursor":0,"wait_ms":10`,
			`"data":"","from_cursor":0,"next_cursor":0,"earliest_cursor":0,"gap":false,"truncated":false,"eof":false`},
		{proto.MethodProcessTerminate, `"process_id":"a"`, `"state":"killed","exit_code":null,"exit_signal":"SIGTERM"`},
		{proto.MethodProcessInterrupt, `"process_id":"a"`, `"exit_signal":"SIGTERM"`},
		{proto.MethodProcessStart, `"process_id":"a","argv":["sleep","1000"],"wait_ms":5`, `"state":"killed"`},
		{proto.MethodProcessStart, `"process_id":"b","argv":["sleep","1000"],"timeout_ms":10,"wait_ms":90000`, `"reason":"timeout"`},
		{proto.MethodProcessStart, `"process_id":"c","argv":["head","-c","2097152","/dev/zero"],"wait_ms":90000`,
			`"state":"exited","exit_code":0`},
		{proto.MethodProcessRead, `"process_id":"c","stream":"stdout","cursor":5`,
			`"data":"","from_cursor":1048576,"next_cursor":1048576,"earliest_cursor":1048576,"gap":true`},
		{proto.MethodProcessRead, `"process_id":"c","stream":"stdout","cursor":1048576,"max_bytes":3`,
			`"data":"AAAA","from_cursor":1048576,"next_cursor":1048579,"earliest_cursor":1048576,"gap":false,"truncated":true`},
		{proto.MethodProcessStart, `"process_id":"d","argv":["stty","size"],"io_mode":"pty","wait_ms":90000`,
			`"cursors":{"stdout":7,"stderr":0}`},
	} {
		var result json.RawMessage
		err := f.executor.Call(f.ctx, c[0], json.RawMessage(`{"session_id":"s",`+c[1]+`}`), &result)
		if err != nil || !strings.Contains(string(result), c[2]) {
			t.Errorf("%s %s: %s, %v; expected %s", c[0], c[1], result, err, c[2])
		}
	}
	for _, c := range []struct {
		method, params string
		code           int
		data           string
	}{
		{proto.MethodProcessStart, `"process_id":"a","argv":["true"]`, proto.CodeConflict, "process_id_spec_mismatch"},
		{proto.MethodProcessStart, `"process_id":"x","argv":["no-such-program"]`, proto.CodeInternalError, "spawn_failed"},
		{proto.MethodProcessStart, `"process_id":"x","argv":["true"],"cwd":".."`, proto.CodeInvalidParams, "workspace_boundary"},
		{proto.MethodProcessStart, `"process_id":"x","argv":[]`, proto.CodeInvalidParams, "argv"},
		{proto.MethodProcessStart, `"process_id":"x","argv":["` + strings.Repeat("x", 5000) + `"]`, proto.CodeInvalidParams, "argv"},
		{proto.MethodProcessStart, `"process_id":"x","argv":["true"],"pty":true`, proto.CodeInvalidParams, "io_mode"},
		{proto.MethodProcessStart, `"process_id":"x","argv":["true"],"wait_ms":300001`, proto.CodeInvalidParams, "wait_ms"},
		{proto.MethodProcessStart, `"process_id":"x","argv":[],"file_transfer":{"direction":"upload"}`,
			proto.CodeCapabilityUnavailable, "process.file_transfer"},
		{proto.MethodProcessRead, `"process_id":"x","stream":"stdout","cursor":0`, proto.CodeNotFound, ""},
		{proto.MethodProcessRead, `"process_id":"a","stream":"stdout","cursor":1`, proto.CodeInvalidParams, "cursor"},
		{proto.MethodProcessWrite, `"process_id":"a","data":"AA=="`, proto.CodeConflict, "stdin_closed"},
		{proto.MethodProcessWrite, `"process_id":"a","data":"AA==","close_stdin":true`, proto.CodeInvalidParams, "either"},
		{proto.MethodProcessWrite, `"process_id":"d","close_stdin":true`, proto.CodeCapabilityUnavailable, "Ctrl-D"},
	} {
		f.expectRPCError(c.method, `{"session_id":"s",`+c.params+`}`, c.code, c.data)
	}
	f.expectRPCError(proto.MethodProcessList, `{"session_id":"other"}`, proto.CodeSessionNotActive, "")
}

func TestBlockedReadsAreLimitedAndAllReceiveOutput(t *testing.T) {
	t.Parallel()
	f := newFixture(t, options{})
	p, _ := f.startProcess(proto.ProcessStartParams{Argv: []string{"cat"}, Stdin: "open"})
	readErrs := make(chan error)
	for range proto.MaxWaitingReads + 1 {
		go func() {
			readResult, err := p.Read(f.ctx, "stdout", 0, 5*time.Minute)
			if err == nil && string(readResult.Data) != "x" {
				t.Errorf("read %q", readResult.Data)
			}
			readErrs <- err
		}()
	}
	if err := testkit.Receive(t, readErrs); proto.ErrorCode(err) != proto.CodeExecutorBusy {
		t.Errorf("the read beyond MaxWaitingReads returned %v", err)
	}
	assert.NoError(f, p.Write(f.ctx, []byte("x")))
	for range proto.MaxWaitingReads {
		assert.NoError(f, testkit.Receive(t, readErrs))
	}
}
