package claude_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

// benchmarkAtSizes runs a command at baseSize and at ten times that. cpu-ms is the command's CPU
// time, excluding the fake service's.
func benchmarkAtSizes(b *testing.B, baseSize int, prepare func(f *fixture, n int) (run func() *command)) {
	for _, n := range []int{baseSize, 10 * baseSize} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			run, cpuSeconds := prepare(newFixture(b, fakeclaude.Options{ReadsPerMinute: 1 << 30}), n), 0.0
			for b.Loop() {
				state := run().ProcessState
				cpuSeconds += (state.UserTime() + state.SystemTime()).Seconds()
			}
			b.ReportMetric(1000*cpuSeconds/float64(b.N), "cpu-ms/op")
		})
	}
}

func (c *command) runToExit(status int) *command {
	c.expectExit(status)
	return c
}

func BenchmarkWatchEvents(b *testing.B) {
	benchmarkAtSizes(b, 1000, func(f *fixture, n int) func() *command {
		session := f.addScriptedSession(func(turn *fakeclaude.Turn) {
			for range n {
				turn.Emit(object{"type": "agent.message", "content": fakeclaude.Message(strings.Repeat("word ", 100))["content"]})
			}
		})
		assert.NoError(b, f.WaitForIdle(testkit.Context(b), session))
		return func() *command { return f.newCommand("watch", session).runToExit(0) }
	})
}

// An agent has at most 256 tools, so the larger size fails with that error after listing and repairing all of them.
func BenchmarkApplyTools(b *testing.B) {
	benchmarkAtSizes(b, 100, func(f *fixture, n int) func() *command {
		var tools []string
		for _, name := range generateNames("t%d", n) {
			tools = append(tools, formatTool(name, `{"type":"object","properties":{"at":{"$ref":"#/$defs/p"}},"$defs":{"p":{"type":"number"}}}`))
		}
		f.writeConfig(object{"big": f.startHTTPServer(tools...)})
		status := map[bool]int{true: 2}[n > 255]
		return func() *command { return f.newApplyCommand(f.AddAgent(nil)).runToExit(status) }
	})
}

func BenchmarkListMemories(b *testing.B) {
	benchmarkAtSizes(b, 500, func(f *fixture, n int) func() *command {
		store := f.addStoreWithPaths(generateNames("/%d.md", n))
		return func() *command { return f.newCommand("memory", "ls", store).runToExit(0) }
	})
}

func BenchmarkStartKilobytes(b *testing.B) {
	benchmarkAtSizes(b, 3000, func(f *fixture, n int) func() *command {
		agent := f.AddAgent(nil)
		file := f.writeFile("events.json", formatArray(strings.Replace(helloEvent, "Héllo", strings.Repeat("word ", 200*n), 1)))
		return func() *command { return f.newStartCommand(agent, "--events", file).runToExit(0) }
	})
}

func BenchmarkFirstPassResources(b *testing.B) {
	benchmarkAtSizes(b, 1000, func(f *fixture, n int) func() *command {
		for _, name := range generateNames("e%d", n) {
			f.AddEnvironment(name)
		}
		return func() *command {
			r := f.startReconciler("--home", f.t.TempDir())
			r.stop()
			return r.command
		}
	})
}
