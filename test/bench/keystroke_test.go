package bench

import (
	"io"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// BenchmarkOneCoreKeystroke compares a terminal's echo latency with its lower bound: a WebSocket round trip plus a PTY's.
func BenchmarkOneCoreKeystroke(b *testing.B) {
	if runtime.NumCPU() != 1 {
		b.Skip("run it on one core: taskset -c 0")
	}
	const roundTripMetric, barePTY = "Round trip, µs", "bare PTY"
	argv := []string{"sh", "-c", "stty raw -echo; printf .; exec cat"}
	cat := exec.Command(argv[0], argv[1:]...)
	local := assert.Must(pty.Start(cat))
	b.Cleanup(func() { _, _, _ = local.Close(), cat.Process.Kill(), cat.Wait() })

	_, executor := daemonConfig{name: perServer, machineScope: true}.start(b)
	terminal := assert.Must(executor.OpenTerminal(testkit.Context(b), proto.TerminalOpenParams{Argv: argv}))
	remote := assert.Must(terminal.Attach(testkit.Context(b), 0, true))
	b.Cleanup(func() { _ = remote.Close() })

	floorClient := newFloorSubject(floor)(b, 1).clients[0]
	samplers := map[string]func() float64{
		barePTY: newKeystrokeTimer(b, local), perServer: newKeystrokeTimer(b, remote),
		floor: func() float64 { return floorClient.measureRoundTrip(smallCall) },
	}
	table := measure.NewTable("A terminal's echo, all on one core")
	measure.Interleave(measure.Rounds(), []string{barePTY, perServer, floor},
		func(name string) { table.Add(roundTripMetric, name, samplers[name]()) })
	ratio := table.Value(roundTripMetric, perServer) / (table.Value(roundTripMetric, floor) + table.Value(roundTripMetric, barePTY))
	table.AddTarget(roundTripMetric+": executord / (floor + bare PTY)", ratio, "≤", 1.5, ratio <= 1.5)
	table.Print()
}

// newKeystrokeTimer waits for terminal to be ready, and returns a function that measures one round's median echo latency in µs.
func newKeystrokeTimer(b *testing.B, terminal io.ReadWriter) func() float64 {
	echoBuffer := make([]byte, 1)
	assert.Must(io.ReadFull(terminal, echoBuffer))
	return func() float64 {
		latencies := make([]float64, 2000)
		for i := range latencies {
			key, startTime := byte('a'+i%26), time.Now()
			assert.Must(terminal.Write([]byte{key}))
			assert.Must(io.ReadFull(terminal, echoBuffer))
			if echoBuffer[0] != key {
				b.Fatalf("%q was echoed as %q", key, echoBuffer)
			}
			latencies[i] = float64(time.Since(startTime).Nanoseconds()) / 1e3
		}
		return measure.Median(latencies)
	}
}
