package bench

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
)

const (
	gibibyte = 1 << 30
	// The length of outputLine divides 1 MiB.
	outputLine = "one of the many lines of a long output, which all have 64 bytes\n"
)

// BenchmarkGibibyte runs each operation once, and samples the daemon's memory while it runs.
func BenchmarkGibibyte(b *testing.B) {
	const elapsed, growthMetric, bytesRead = "Time, ms", "Growth of the daemon's memory, MiB", "Read by the daemon, MiB"
	table := measure.NewTable("1 GiB")
	runJob := func(name string, setupScript string, operation func(*toolSession)) {
		ts := newToolSession(b, "")
		defer ts.Stop()
		ts.callTool("bash", toolInput{Command: setupScript})
		before, startTime := ts.getBytesRead(), time.Now()
		table.Add(growthMetric, name, ts.measurePeakGrowth(func() { operation(ts) }))
		table.Add(elapsed, name, toMilliseconds(time.Since(startTime)))
		table.Add(bytesRead, name, (ts.getBytesRead()-before)/(1<<20))
		table.CheckValueAtMost(growthMetric, name, 16)
	}
	runJob("process, all read", "true", (*toolSession).readAllOutput)
	runJob("process, unread", "true", func(ts *toolSession) {
		p := ts.startProcess(formatOutputScript(gibibyte))
		for result := (proto.ProcessReadResult{}); !result.EOF; {
			result = assert.Must(p.Read(b.Context(), "stderr", 0, time.Second))
		}
		result := assert.Must(p.Read(b.Context(), "stdout", gibibyte-int64(len(outputLine)), 0))
		if string(result.Data) != outputLine || !result.EOF {
			b.Errorf("the output ends with %+v", result)
		}
	})
	runJob("bash", "true", func(ts *toolSession) {
		if text := ts.callTool("bash", toolInput{Command: formatOutputScript(gibibyte)}); !strings.HasPrefix(text, outputLine) {
			b.Errorf("the output starts with %.100q", text)
		}
	})
	const firstLinesJob = "read, first 100 lines"
	for name, offset := range map[string]int{firstLinesJob: 1, "read, last 100 lines": gibibyte/len(outputLine) - 99} {
		runJob(name, formatOutputScript(gibibyte)+" >big", func(ts *toolSession) {
			if text := ts.callTool("read", toolInput{Path: "big", Offset: offset, Limit: 100}); text != strings.Repeat(outputLine, 100) {
				b.Errorf("%s: %.100q", name, text)
			}
		})
	}
	table.CheckValueAtMost(bytesRead, firstLinesJob, 1)
	table.Print()
}

func formatOutputScript(size int) string {
	return fmt.Sprintf("yes %q | head -c %d", strings.TrimSpace(outputLine), size)
}

func (ts *toolSession) startProcess(script string) *harness.Process {
	p, _, err := ts.session.StartProcess(ts.b.Context(), proto.ProcessStartParams{Argv: []string{"sh", "-c", script}, Stdin: "open"})
	assert.NoError(ts.b, err)
	return p
}

// readAllOutput has the process write one chunk at a time, because a slow reader applies no backpressure.
func (ts *toolSession) readAllOutput() {
	const chunkSize = 1 << 20
	p := ts.startProcess(formatOutputScript(chunkSize) + " >piece; while read more; do cat piece; done")
	expected := bytes.Repeat([]byte(outputLine), chunkSize/len(outputLine))
	for cursor := int64(0); cursor < gibibyte; {
		if cursor%chunkSize == 0 {
			assert.NoError(ts.b, p.Write(ts.b.Context(), []byte("\n")))
		}
		result := assert.Must(p.Read(ts.b.Context(), "stdout", cursor, 10*time.Second))
		if result.Gap || len(result.Data) == 0 || !bytes.HasPrefix(expected[cursor%chunkSize:], result.Data) {
			ts.b.Fatalf("at cursor %d read %.100q; gap: %t", cursor, result.Data, result.Gap)
		}
		cursor = result.NextCursor
	}
}

// measurePeakGrowth returns the peak increase of the daemon's anonymous memory during operation, in MiB.
func (ts *toolSession) measurePeakGrowth(operation func()) float64 {
	pid := ts.ListPIDs()[0]
	start := ts.SumMemory("Anonymous:", pid)
	done, peak := make(chan struct{}), start
	go func() {
		defer close(done)
		operation()
	}()
	for tick, isRunning := time.Tick(20*time.Millisecond), true; isRunning; peak = max(peak, ts.SumMemory("Anonymous:", pid)) {
		select {
		case <-tick:
		case <-done:
			isRunning = false
		}
	}
	return peak - start
}

// getBytesRead returns how many bytes the daemon's threads have read from files, pipes and sockets.
func (ts *toolSession) getBytesRead() (total float64) {
	tasks := fmt.Sprintf("/proc/%d/task/", ts.ListPIDs()[0])
	for _, task := range assert.Must(os.ReadDir(tasks)) {
		var read float64
		counters, _ := os.ReadFile(tasks + task.Name() + "/io") // the thread may have exited
		_, _ = fmt.Sscanf(string(counters), "rchar: %f", &read)
		total += read
	}
	return total
}
