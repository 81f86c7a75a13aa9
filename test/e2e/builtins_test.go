//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakebma"
)

func TestBuiltinToolCallsReturnExpectedResults(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	f.conn.OpenSession("s1")
	for _, c := range []struct {
		tool     string
		input    object
		expected string
	}{
		{"write", object{"path": "a/b.txt", "content": "one\ntwo\n"}, "succeeded false wrote 8 bytes"},
		{"edit", object{"path": "a/b.txt", "old_string": "two", "new_string": "2"}, "succeeded false edited b.txt"},
		{"edit", object{"path": "a/b.txt", "old_string": "three", "new_string": "3"}, "succeeded true "},
		{"read", object{"path": "a/b.txt", "offset": 2, "limit": 1}, "succeeded false 2"},
		{"read", object{"path": "missing"}, "failed true "},
		{"write", object{"path": "empty", "content": ""}, "succeeded false wrote 0 bytes"},
		{"read", object{"path": "empty"}, "succeeded false "},
		{"glob", object{"pattern": "*.none"}, "succeeded false "},
		{"grep", object{"pattern": "nowhere"}, "succeeded false "},
		{"list_files", object{}, "succeeded false a"},
		{"glob", object{"pattern": "a/*.txt"}, "succeeded false a/b.txt"},
		{"grep", object{"pattern": "^o", "glob": "*.txt"}, "succeeded false a/b.txt:1:one"},
		{"bash", object{"command": "echo $A; echo err >&2; (exit 3)", "env": object{"A": "out"}}, "succeeded false out\n|err\n|exit_code: 3"},
		{"bash", object{"command": `printf '\xff\x00'`}, "succeeded false "},
		{"bash", object{"command": "sleep 1000", "timeout_ms": 50}, "failed true "},
	} {
		result := f.expectResult(f.conn.StartTool("s1", c.tool, c.input))
		if got := fmt.Sprint(result.Outcome, " ", result.IsError, " ", result.Text()); !strings.HasPrefix(got, c.expected) {
			t.Errorf("%s %v returned %q, expected %q", c.tool, c.input, got, c.expected)
		}
	}

	call := object{"session_id": "s1", "tool_call_id": "x", "tool": "computer_action", "input": object{}}
	assert.Equal(t, f.conn.CallExpectingError(-32012, "tool.call", call).Data.Capability, "tool:computer_action", "the missing capability")
	call["session_id"], call["tool"] = "s2", "bash"
	f.conn.CallExpectingError(-32007, "tool.call", call)

	cancel := object{"session_id": "s1", "tool_call_id": f.conn.StartTool("s1", "bash", object{"command": "echo begun; sleep 1000"})}
	f.expectMessage("tool.progress")
	assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "tool.cancel", cancel).Canceled, true, "canceled")
	assert.Equal(t, f.expectResult(cancel["tool_call_id"].(string)).Outcome, "canceled", "the outcome")
	assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "tool.cancel", cancel).Canceled, false, "canceled again")

	large := f.expectResult(f.conn.StartTool("s1", "bash", object{"command": "seq 100000"}))
	assert.Equal(t, len(large.Artifacts), 1, "the count of artifacts")
	assert.Contains(t, string(f.plane.Artifact(large.Artifacts[0].ArtifactID)), "50000")
}

func TestAOneShotSessionEndsAfterItsResult(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	assign := f.plane.NewAssignment("s1", 1)
	assign["metadata"] = object{"source": "queue"}
	f.conn.Assign(assign)
	f.expectMessage("session.ready")
	f.conn.StartTool("s1", "bash", object{"command": "true"})
	assert.Equal(t, f.expectMessage("session.ended").Reason, "completed", "the reason")
	assert.Equal(t, f.plane.CountUnread("tool.result"), 1, "the count of results")
}

func TestCallInterruptedBySIGKILLIsReportedAndNotRerun(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{})
	f.conn.OpenSession("s1")
	input := object{"command": "echo ran >> log; echo begun; sleep 1000"}
	call := f.conn.StartTool("s1", "bash", input)
	f.expectMessage("tool.progress")
	f.daemon.Signal(syscall.SIGKILL)
	f.assertExitCode(-1)

	f.startDaemon()
	f.conn = f.plane.Accept()
	interrupted := f.expectResult(call)
	assert.Equal(t, interrupted.Outcome, "failed", "the outcome")
	assert.Contains(t, interrupted.Text(), "interrupted")
	assert.Equal(t, f.conn.Register.Resume, nil, "the resume")
	f.conn.CallExpectingError(-32007, "tool.call", object{"session_id": "s1", "tool_call_id": "new", "tool": "bash", "input": input})
	f.conn.OpenSession("s1")
	repeatedCall := object{"session_id": "s1", "tool_call_id": call, "tool": "bash", "input": input}
	assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "tool.call", repeatedCall).Accepted, true, "accepted")
	assert.Equal(t, f.expectResult(f.conn.StartTool("s1", "bash", object{"command": "cat log"})).Text(), "ran\n|exit_code: 0", "the log")
}

func TestProcessMethodsFollowProtocol(t *testing.T) {
	t.Parallel()
	t.Run("environment", func(t *testing.T) { testProcesses(newConnectedFixture(t, fakebma.Options{})) })
	t.Run("machine", func(t *testing.T) { testProcesses(newConnectedFixture(t, fakebma.Options{Machine: true})) })
}

func testProcesses(f *fixture) {
	f.conn.OpenSession("s1")
	withProcessID := func(id string, params object) object {
		params["session_id"], params["process_id"] = "s1", id
		return params
	}
	call := func(method, id string, params object) fakebma.Process {
		f.Helper()
		return fakebma.Call[fakebma.Process](f.conn, method, withProcessID(id, params))
	}
	getErrorReason := func(code int, method, id string, params object) string {
		f.Helper()
		return f.conn.CallExpectingError(code, method, withProcessID(id, params)).Data.Reason
	}
	listProcesses := func() []fakebma.Process {
		return fakebma.Call[struct{ Processes []fakebma.Process }](f.conn, "process.list", object{"session_id": "s1"}).Processes
	}
	assert.Equal(f, len(listProcesses()), 0, "the count of processes")

	cat := object{"argv": []string{"sh", "-c", "cat; echo bye >&2; exit 7"}, "stdin": "open", "stderr": "merge"}
	started := call("process.start", "cat", cat)
	assert.Equal(f, started.State+" "+started.Stderr, "running merge", "the start")
	assert.Equal(f, call("process.start", "cat", cat).State, "running", "the repeated start")
	assert.Equal(f, getErrorReason(-32013, "process.start", "cat", object{"argv": []string{"true"}}), "process_id_spec_mismatch")
	call("process.write", "cat", object{"data": []byte("\xffhi\n")})
	call("process.write", "cat", object{"close_stdin": true, "data": ""})
	assert.Equal(f, getErrorReason(-32013, "process.write", "cat", object{"data": []byte("x")}), "stdin_closed")
	var output []byte
	for read := (fakebma.Process{}); !read.EOF; output = append(output, read.Data...) {
		read = call("process.read", "cat", object{"stream": "stdout", "cursor": read.NextCursor, "wait_ms": 60000})
	}
	assert.Equal(f, string(output), "\xffhi\nbye\n", "the output")
	status := fakebma.Expect[fakebma.Process](f.plane, "process.status")
	for status.State == "running" {
		status = fakebma.Expect[fakebma.Process](f.plane, "process.status")
	}
	assert.Equal(f, *status.ExitCode, 7, "the exit code")
	f.conn.CallExpectingError(-32602, "process.read", withProcessID("cat", object{"stream": "stdout", "cursor": 99}))
	f.conn.CallExpectingError(-32002, "process.read", withProcessID("none", object{"stream": "stdout", "cursor": 0}))

	call("process.start", "flood", object{"argv": []string{"head", "-c", "3000000", "/dev/zero"}, "wait_ms": 60000})
	gap := call("process.read", "flood", object{"stream": "stdout", "cursor": 0})
	assert.Equal(f, fmt.Sprint(gap.Gap, len(gap.Data), gap.NextCursor), fmt.Sprint(true, 0, gap.EarliestCursor), "the gap")
	full := call("process.read", "flood", object{"stream": "stdout", "cursor": gap.NextCursor})
	assert.Equal(f, fmt.Sprint(full.Truncated, len(full.Data)), "true 32768", "the read after the gap")

	sleep := []string{"sleep", "1000"}
	timedOut := call("process.start", "late", object{"argv": sleep, "timeout_ms": 20, "wait_ms": 60000})
	assert.Equal(f, timedOut.State+" "+timedOut.Reason, "failed timeout", "the final state")
	call("process.start", "term", object{"argv": sleep})
	killed := call("process.terminate", "term", object{})
	assert.Equal(f, killed.State+" "+*killed.ExitSignal, "killed SIGTERM", "the final state")
	call("process.start", "int", object{"argv": sleep, "io_mode": "pty"})
	f.conn.CallExpectingError(-32012, "process.write", withProcessID("int", object{"close_stdin": true}))
	assert.Equal(f, started.Accepted && killed.Accepted && call("process.interrupt", "int", object{}).Accepted, true, "accepted")
	assert.Equal(f, *call("process.start", "int", object{"argv": sleep, "io_mode": "pty", "wait_ms": 60000}).ExitSignal, "SIGINT", "the signal")
	assert.Equal(f, getErrorReason(-32603, "process.start", "no", object{"argv": []string{"no-such-program"}}), "spawn_failed")
	f.conn.CallExpectingError(-32602, "process.start", withProcessID("no", object{"argv": sleep, "pty": true}))
	install := object{"argv": []string{}, "package_install": object{"manager": "apt", "packages": []string{"jq"}}}
	f.conn.CallExpectingError(-32012, "process.start", withProcessID("no", install))

	var order []string
	for _, process := range listProcesses() {
		order = append(order, process.ProcessID)
	}
	assert.Equal(f, strings.Join(order, " "), "cat flood late term int", "the list")
}

func TestControlPlaneProcessLimitsAreEnforced(t *testing.T) {
	limits := object{"max_processes_per_session": 1, "max_process_write_bytes": 4, "max_process_read_bytes": 3}
	f := newConnectedFixture(t, fakebma.Options{Limits: limits})
	f.conn.OpenSession("s1")
	start := object{"session_id": "s1", "process_id": "p", "argv": []string{"cat"}, "stdin": "open"}
	fakebma.Call[fakebma.Process](f.conn, "process.start", start)
	fakebma.Call[fakebma.Process](f.conn, "process.start", start) // a repeat does not count toward the limit
	start["process_id"] = "q"
	assert.Equal(t, f.conn.CallExpectingError(-32009, "process.start", start).Data.Retryable, true, "retryable")

	f.conn.CallExpectingError(-32602, "process.write", object{"session_id": "s1", "process_id": "p", "data": []byte("large")})
	fakebma.Call[fakebma.Ack](f.conn, "process.write", object{"session_id": "s1", "process_id": "p", "data": []byte("fits")})
	read := object{"session_id": "s1", "process_id": "p", "stream": "stdout", "cursor": 0, "wait_ms": 60000}
	assert.Equal(t, string(fakebma.Call[fakebma.Process](f.conn, "process.read", read).Data), "fit", "the output")

	fakebma.Call[fakebma.Process](f.conn, "process.terminate", object{"session_id": "s1", "process_id": "p"})
	fakebma.Call[fakebma.Process](f.conn, "process.start", start)
}

func TestTerminalMethodsFollowProtocol(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{Machine: true})
	f.conn.OpenSession("sess_machine_" + fakebma.MachineID)
	open := object{"terminal_id": "t1", "kind": "human", "argv": []string{"sh", "-c", "read -r line; stty size; echo got $line; exit 5"}}
	opened := fakebma.Call[fakebma.Frame](f.conn, "terminal.open", open)
	assert.Equal(t, fmt.Sprint(opened.Epoch, opened.Rows, opened.Cols), "1 24 80", "the epoch and size")
	f.conn.CallExpectingError(-32013, "terminal.open", object{"terminal_id": "t1", "kind": "agent"})

	newAttachParams := func(id string, epoch int) object {
		return object{
			"terminal_id": id, "epoch": epoch, "stream_id": "v1", "can_write": true, "from_seq": 0, "ack_seq": 0, "host": f.plane.NewTerminalHost(),
		}
	}
	assert.Equal(t, f.conn.CallExpectingError(-32002, "terminal.attach", newAttachParams("none", 1)).Data.TerminalCode, "terminal_invalid_frame")
	assert.Equal(t, f.conn.CallExpectingError(-32013, "terminal.attach", newAttachParams("t1", 2)).Data.TerminalCode, "terminal_invalid_frame")
	writer := fakebma.Call[fakebma.Ack](f.conn, "terminal.attach", newAttachParams("t1", 1)).WriterEpoch
	assert.Equal(t, f.conn.CallExpectingError(-32013, "terminal.attach", newAttachParams("t1", 1)).Data.TerminalCode, "terminal_writer_busy")

	stream := f.plane.AcceptTerminal()
	stream.Send(object{"type": "input", "data": []byte("stale\n"), "writer_epoch": writer + 1})
	stale, _ := stream.ReceiveUntil("error")
	assert.Equal(t, stale.Code, "terminal_stale_writer")
	stream.Send(object{"type": "resize", "rows": 30, "cols": 100})
	stream.ReceiveUntil("resized")
	stream.Send(object{"type": "input", "data": []byte("hello\n"), "writer_epoch": writer})
	exit, screen := stream.ReceiveUntil("exit")
	assert.Equal(t, screen, "hello\r\n30 100\r\ngot hello\r\n", "the screen")
	assert.Equal(t, fmt.Sprint(*exit.ExitCode, exit.EndSeq), fmt.Sprint(5, len(screen)), "the exit code and length")

	for _, id := range []string{"t1", "none"} {
		assert.Equal(t, fakebma.Call[fakebma.Ack](f.conn, "terminal.close", object{"terminal_id": id}).Closed, true, "closed")
	}
	assert.Equal(t, fakebma.Call[fakebma.Frame](f.conn, "terminal.open", open).Epoch, 2, "the next epoch")
}

func TestMachineScopeReportsMCPServersAsUnavailable(t *testing.T) {
	f := newConnectedFixture(t, fakebma.Options{Machine: true})
	f.conn.OpenSession("s1", f.newFakeServer("notes"))
	assert.Contains(t, f.expectMessage("session.status").Detail, "mcp_unavailable: notes: ", "environment key")
	assert.Equal(t, len(f.findChildren()), 0, "the count of children")
}
