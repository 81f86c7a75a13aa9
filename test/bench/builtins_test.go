package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// toolSession is a daemon with one session, for calling its built-in tools.
type toolSession struct {
	*bridge
	b         *testing.B
	session   *harness.Session
	workspace string
}

func newToolSession(b *testing.B, settings string) *toolSession {
	d := daemonConfig{name: perServer, settings: settings}
	br, executor := d.start(b)
	ts := &toolSession{bridge: br, b: b, session: d.assignSession(b, executor, "s")}
	ts.workspace = strings.TrimSpace(ts.callTool("bash", toolInput{Command: "pwd"}))
	return ts
}

type toolInput struct {
	Command string `json:"command,omitempty"`
	Pattern string `json:"pattern,omitempty"`
	Path    string `json:"path,omitempty"`
	Offset  int    `json:"offset,omitempty"`
	Limit   int    `json:"limit,omitempty"`
}

// callTool makes a call that must succeed, and returns the text of its first block.
func (ts *toolSession) callTool(tool string, input toolInput) string {
	encoded, _ := json.Marshal(input)
	result, err := ts.session.CallTool(ts.b.Context(), tool, encoded)
	if err != nil || result.IsError {
		ts.b.Errorf("%s %s: %+v, %v", tool, encoded, result, err)
		return ""
	}
	return result.Content[0].Text
}

// candidate is one implementation of an operation. run returns a count that must be equal for all candidates.
type candidate struct {
	name string
	run  func() int
	cpu  func() time.Duration // cumulative CPU time
}

func newProgramCandidate(b *testing.B, name string, argv ...string) candidate {
	path := testkit.Tool(b, argv[0])
	var cpuTime time.Duration
	return candidate{name, func() int {
		command := exec.Command(path, argv[1:]...)
		command.Env = []string{"LC_ALL=C"} // grep is fastest in the C locale
		output := assert.Must(command.Output())
		cpuTime += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
		return bytes.Count(output, []byte("\n"))
	}, func() time.Duration { return cpuTime }}
}

// getCPUTime returns the CPU time of the daemon and of all its descendants, including exited ones.
func (ts *toolSession) getCPUTime() (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range ts.ListPIDs() {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // the process may have exited
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 14 {
			for _, ticks := range fields[11:15] { // utime, stime, cutime, cstime
				total += tick * time.Duration(assert.Must(strconv.Atoi(string(ticks))))
			}
		}
	}
	return total
}

// compareCandidates times the candidates in interleaved rounds, after one run of each that warms the caches.
func compareCandidates(b *testing.B, table *measure.Table, metric string, rounds int, candidates ...candidate) {
	expected := candidates[0].run()
	for _, br := range candidates[1:] {
		if got := br.run(); got != expected {
			b.Errorf("%s: %s counts %d and %s %d", metric, candidates[0].name, expected, br.name, got)
		}
	}
	for _, br := range candidates {
		defer func(before time.Duration) {
			table.Add(metric+" of CPU", br.name, toMilliseconds(br.cpu()-before)/float64(rounds))
		}(br.cpu())
	}
	measure.Interleave(rounds, candidates, func(br candidate) {
		startTime := time.Now()
		br.run()
		table.Add(metric, br.name, toMilliseconds(time.Since(startTime)))
	})
}

func BenchmarkBash(b *testing.B) {
	const metric, plainExecName = "`bash -c true`, ms", "plain exec"
	ts, table := newToolSession(b, ""), measure.NewTable("The bash tool")
	plainExecCandidate := newProgramCandidate(b, plainExecName, "bash", "-c", "true")
	compareCandidates(b, table, metric, 20*measure.Rounds(), plainExecCandidate, candidate{perServer, func() int {
		return assert.Must(strconv.Atoi(strings.TrimPrefix(ts.callTool("bash", toolInput{Command: "true"}), "exit_code: ")))
	}, ts.getCPUTime})
	extra := table.Value(metric, perServer) - table.Value(metric, plainExecName)
	table.AddTarget(metric+": more than a plain exec", extra, "≤", 10, extra <= 10)
	table.Print()
}

var truncationPattern = regexp.MustCompile(`(?m)^\[truncated: the first \d+ of (\d+) `)

// newSearchCandidate returns a candidate that counts a search's result rows, including truncated ones.
func (ts *toolSession) newSearchCandidate(tool, pattern, tree string) candidate {
	return candidate{perServer, func() int {
		rows := ts.callTool(tool, toolInput{Pattern: pattern, Path: tree})
		if total := truncationPattern.FindStringSubmatch(rows); total != nil {
			return assert.Must(strconv.Atoi(total[1]))
		}
		return strings.Count("\n"+rows, "\n"+tree)
	}, ts.getCPUTime}
}

// BenchmarkSearch searches Go's source tree. The other programs' times include process startup; executord's
// include the WebSocket round trip and the outbox.
func BenchmarkSearch(b *testing.B) {
	const ripgrep, grep, find = "ripgrep", "grep -r", "find"
	root := assert.Must(exec.Command("go", "env", "GOROOT").Output())
	tree := assert.Must(filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(root)), "src")))
	ts := newToolSession(b, fmt.Sprintf("sandbox: {read: [%q]}", tree))
	table := measure.NewTable(fmt.Sprintf("Searching Go's source, %d files", newProgramCandidate(b, find, "find", tree, "-type", "f").run()))
	for _, c := range []struct{ kind, pattern, grepSyntax string }{
		{"a rare word", "ErrDeadlineExceeded", "-F"},
		{"a frequent word", "return ", "-F"},
		{"a word in an expression", `func \w+Context\(`, "-E"},
		{"three words", "TODO|FIXME|XXX", "-E"},
		{"either case", "(?i)deadline exceeded", "-P"},
		{"no word", "[A-Z]{12}[0-9]{3}", "-P"},
	} {
		metric := "grep for " + c.kind + ", ms"
		compareCandidates(b, table, metric, measure.Rounds(), ts.newSearchCandidate("grep", c.pattern, tree),
			newProgramCandidate(b, ripgrep, "rg", "-n", "--no-ignore", "--hidden", c.pattern, tree),
			newProgramCandidate(b, grep, "grep", "-rnI", c.grepSyntax, c.pattern, tree))
		table.CheckRatioAtMost(metric, perServer, 2, ripgrep)
		table.CheckRatioAtMost(metric, perServer, 1, grep)
	}
	const glob = "glob `**/*_test.go`, ms"
	compareCandidates(b, table, glob, measure.Rounds(), ts.newSearchCandidate("glob", "**/*_test.go", tree),
		newProgramCandidate(b, find, "find", tree, "-name", "*_test.go"))
	table.CheckRatioAtMost(glob, perServer, 1, find)
	table.Print()
}

// BenchmarkOutbox counts the outbox's commits, each of which waits for fsync. A single call needs two.
func BenchmarkOutbox(b *testing.B) {
	const rate, commits = "`list_files` calls/s", "Commits a call"
	ts, table := newToolSession(b, ""), measure.NewTable("Calls through the outbox")
	measure.Interleave(measure.Rounds(), []int{1, 32}, func(callers int) {
		const callsPerCaller = 50
		before, startTime := ts.readCommitCount(), time.Now()
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				for range callsPerCaller {
					ts.callTool("list_files", toolInput{})
				}
			})
		}
		wg.Wait()
		subject, calls := fmt.Sprint(callers, " at once"), float64(callers*callsPerCaller)
		table.Add(rate, subject, calls/time.Since(startTime).Seconds())
		table.Add(commits, subject, float64(ts.readCommitCount()-before)/calls)
	})
	table.CheckRatioAtMost(commits, "32 at once", 0.25, "1 at once")
	table.CheckRatioAtLeast(rate, "32 at once", 2, "1 at once")
	table.Print()
}

// readCommitCount reads the outbox's transaction counter from a copy, because the daemon has the file locked.
func (ts *toolSession) readCommitCount() int {
	paths := assert.Must(filepath.Glob(filepath.Join(ts.workspace, "..", "..", "outbox", "*.db")))
	copyPath := writeFile(ts.b, ts.b.TempDir(), "outbox.db", string(assert.Must(os.ReadFile(paths[0]))))
	db := assert.Must(bolt.Open(copyPath, 0o600, &bolt.Options{ReadOnly: true}))
	defer db.Close()
	tx := assert.Must(db.Begin(false))
	defer tx.Rollback() //nolint:errcheck // the transaction is read-only
	return tx.ID()
}
