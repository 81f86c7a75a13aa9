package process_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/executord/executord/executor/host/process"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/sandboxkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newTable(t testing.TB) *process.Table {
	table := process.NewTable(sandboxkit.New(t).Spawner)
	t.Cleanup(table.Close)
	return table
}

func newScriptSpec(text string, options process.Options) process.Spec {
	return process.Spec{Argv: []string{"sh", "-c", text}, Options: options}
}

func ignoreExit(process.State) {}

func startProcess(t testing.TB, table *process.Table, id string, spec process.Spec) *process.Process {
	t.Helper()
	p, err := table.Start(testkit.Context(t), id, spec, ignoreExit)
	assert.NoError(t, err)
	return p
}

// readUntil reads stream from offset 0 until it contains expected or, if expected is empty, until EOF.
func readUntil(t *testing.T, p *process.Process, stream process.Stream, expected string) (got string) {
	t.Helper()
	for expected == "" || !strings.Contains(got, expected) {
		out, changed, err := p.Read(stream, int64(len(got)), 5)
		got += string(out.Data)
		if err != nil || out.Gap || out.EOF && !strings.Contains(got, expected) {
			t.Fatalf("read %q, then %+v, %v; expected %q", got, out, err, expected)
		}
		if out.EOF {
			break
		}
		if changed != nil {
			testkit.Receive(t, changed)
		}
	}
	return got
}

func TestRingBuffersLastBytesOfStream(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	ring, stream := process.Ring{Capacity: 37}, []byte{}
	for range 2000 {
		chunk := make([]byte, random.IntN(1+random.IntN(90)))
		for i := range chunk {
			chunk[i] = byte(random.Uint32())
		}
		ring.Append(chunk)
		stream = append(stream, chunk...)
		start := max(0, len(stream)-ring.Capacity)
		from, limit := start+random.IntN(len(stream)-start+1), random.IntN(50)
		if got := ring.Copy(int64(from), limit); ring.Start() != int64(start) || !bytes.Equal(got, stream[from:min(len(stream), from+limit)]) {
			t.Fatalf("after %d bytes: start %d, and %d from %d are %x", len(stream), ring.Start(), limit, from, got)
		}
	}
}

func TestStreamsAndExit(t *testing.T) {
	table := newTable(t)
	const text = "cat; echo out; echo err >&2; exit 4"
	p := startProcess(t, table, "apart", newScriptSpec(text, process.Options{}))
	stdout, stderr := readUntil(t, p, process.Stdout, ""), readUntil(t, p, process.Stderr, "")
	if stdout != "out\n" || stderr != "err\n" || p.State().Exit.Code != 4 {
		t.Errorf("%q, %q, %+v", stdout, stderr, p.State())
	}
	if _, _, err := p.Read(process.Stdout, 5, 1); !errors.Is(err, process.ErrInvalid) {
		t.Errorf("a cursor past the end: %v", err)
	}
	p = startProcess(t, table, "merged", newScriptSpec(text, process.Options{MergeStderr: true}))
	if out := readUntil(t, p, process.Stdout, ""); out != "out\nerr\n" {
		t.Errorf("merged: %q", out)
	}
}

func TestStartIsIdempotentPerID(t *testing.T) {
	table := newTable(t)
	first := startProcess(t, table, "p", newScriptSpec("true", process.Options{}))
	first.Wait(testkit.Context(t))
	if startProcess(t, table, "p", newScriptSpec("true", process.Options{})) != first {
		t.Error("the same id and spec started again")
	}
	otherSpec := newScriptSpec("true", process.Options{OpenStdin: true})
	if _, err := table.Start(t.Context(), "p", otherSpec, ignoreExit); !errors.Is(err, process.ErrConflict) {
		t.Errorf("another spec: %v", err)
	}
	_, err := table.Start(t.Context(), "q", process.Spec{Argv: []string{"./missing"}}, ignoreExit)
	if !errors.Is(err, process.ErrSpawn) || len(table.List()) != 1 {
		t.Errorf("a missing program: %v, leaving %v", err, table.List())
	}
}

func TestInputIsOrderedAndDeduplicated(t *testing.T) {
	p := startProcess(t, newTable(t), "p", newScriptSpec("cat", process.Options{OpenStdin: true}))
	writes := []func() error{
		p.QueueInput("1", []byte("a")), p.QueueInput("2", []byte("b")), p.QueueInput("1", []byte("a")),
		p.QueueInput("3", nil), p.QueueInput("3", nil),
	}
	done := make(chan error)
	for i := range writes {
		go func() { done <- writes[len(writes)-1-i]() }()
	}
	for range writes {
		if err := testkit.Receive(t, done); err != nil {
			t.Error(err)
		}
	}
	if got := readUntil(t, p, process.Stdout, ""); got != "ab" {
		t.Errorf("got %q", got)
	}
	if err := p.QueueInput("4", []byte("c"))(); !errors.Is(err, process.ErrStdinClosed) {
		t.Errorf("after the end: %v", err)
	}
}

func TestSignalsAndTimeout(t *testing.T) {
	table := newTable(t)
	p := startProcess(t, table, "interrupted", process.Spec{Argv: []string{"sleep", "1000"}})
	p.Interrupt()
	if state := p.Wait(testkit.Context(t)); state.Exit.Signal != syscall.SIGINT {
		t.Errorf("interrupted: %+v", state)
	}
	p = startProcess(t, table, "stubborn", newScriptSpec("trap '' TERM; echo ready; sleep 1000", process.Options{}))
	readUntil(t, p, process.Stdout, "ready")
	if state := p.Terminate(10 * time.Millisecond); state.Running() || state.Exit.Signal != syscall.SIGKILL {
		t.Errorf("terminated: %+v", state)
	}
	p = startProcess(t, table, "late", newScriptSpec("sleep 1000", process.Options{Timeout: 10 * time.Millisecond}))
	if state := p.Wait(testkit.Context(t)); !state.TimedOut {
		t.Errorf("timed out: %+v", state)
	}
}

func TestTerminal(t *testing.T) {
	const script = `stty size; echo $TERM >&2; read line; echo "got $line"`
	p := startProcess(t, newTable(t), "p", newScriptSpec(script, process.Options{Terminal: true}))
	readUntil(t, p, process.Stdout, "24 80\r\nxterm-256color\r\n")
	if err := p.QueueInput("1", nil)(); !errors.Is(err, process.ErrTerminal) {
		t.Errorf("closing its input: %v", err)
	}
	assert.NoError(t, p.QueueInput("2", []byte("hi\r"))())
	readUntil(t, p, process.Stdout, "got hi")
}

func TestSecretIsMaskedAndPartialMatchIsFlushed(t *testing.T) {
	text := fmt.Sprintf("printf '%s %s'; sleep 1000", sandboxkit.Secret, sandboxkit.Secret[:3])
	p := startProcess(t, newTable(t), "p", newScriptSpec(text, process.Options{}))
	readUntil(t, p, process.Stdout, "[redacted:TOKEN] "+sandboxkit.Secret[:3])
}

func TestLimitsAndClose(t *testing.T) {
	table := newTable(t)
	sleepSpec := process.Spec{Argv: []string{"sleep", "1000"}}
	for i := range process.MaxRunning {
		startProcess(t, table, fmt.Sprint(i), sleepSpec)
	}
	if _, err := table.Start(t.Context(), "more", sleepSpec, ignoreExit); !errors.Is(err, process.ErrBusy) {
		t.Errorf("over the limit: %v", err)
	}
	startProcess(t, table, "0", sleepSpec).Terminate(0)
	startProcess(t, table, "more", sleepSpec)
	table.Close()
	for i, state := range table.List()[:process.MaxRunning] {
		if state.Running() || state.ID != fmt.Sprint(i) {
			t.Errorf("entry %d after Close: %+v", i, state)
		}
	}
	if _, err := table.Start(t.Context(), "late", sleepSpec, ignoreExit); !errors.Is(err, process.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// runLargeOutput runs a process that prints size bytes, and returns it with the number of bytes allocated meanwhile.
func runLargeOutput(t testing.TB, table *process.Table, id string, size int64) (*process.Process, uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p := startProcess(t, table, id, newScriptSpec(fmt.Sprint("head -c ", size, " /dev/zero"), process.Options{}))
	if state := p.Wait(testkit.Context(t)); state.Cursors[process.Stdout] != size {
		t.Fatalf("%+v", state)
	}
	runtime.ReadMemStats(&after)
	return p, after.TotalAlloc - before.TotalAlloc
}

func TestLargeOutputReportsGapAndUsesBoundedMemory(t *testing.T) {
	const size = 64 << 20
	p, allocatedBytes := runLargeOutput(t, newTable(t), "p", size)
	if allocatedBytes > size/4 {
		t.Errorf("%d bytes were allocated", allocatedBytes)
	}
	out, _, _ := p.Read(process.Stdout, 0, 100)
	if !out.Gap || out.EOF || len(out.Data) > 0 || out.StartOffset != size-process.BufferBytes || out.Earliest != out.StartOffset {
		t.Errorf("%+v", out)
	}
}

func BenchmarkGiBOfOutput(b *testing.B) {
	table := newTable(b)
	b.SetBytes(1 << 30)
	b.ReportAllocs()
	for b.Loop() {
		runLargeOutput(b, table, fmt.Sprint(len(table.List())), 1<<30)
	}
}
