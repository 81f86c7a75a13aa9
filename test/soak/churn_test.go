//go:build soak

package soak

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
)

var sessionCount = flag.Int("sessions", 10000, "the number of sequential sessions")

const warmUpSessions = 100

func TestSequentialSessionsLeakNoResources(t *testing.T) {
	p := harnesskit.Start(t, harnesskit.Options{})
	d := startDaemon(t, p.Server.URL)
	for n := range warmUpSessions {
		runShortSession(t, p, n)
	}
	baseline, startTime := d.measureIdleUsage(), time.Now()
	for n := range *sessionCount {
		runShortSession(t, p, warmUpSessions+n)
	}
	t.Logf("%d sessions in %s", *sessionCount, time.Since(startTime).Round(time.Second))
	d.expectUsageWithin(baseline)

	// Only a workspace that contains a file is retained after its session ends.
	var expected []string
	for n := 0; n < warmUpSessions+*sessionCount; n += fileWriteInterval {
		expected = append(expected, filepath.Join(d.home, "workspaces", formatSessionID(n)))
	}
	if retained, _ := filepath.Glob(filepath.Join(d.home, "workspaces", "*")); !slices.Equal(retained, expected) {
		t.Errorf("%d workspaces were retained, expected the %d that contain a file", len(retained), len(expected))
	}
	outboxes, _ := filepath.Glob(filepath.Join(d.home, "outbox", "*"))
	if len(outboxes) != 1 {
		t.Fatalf("the outboxes are %v", outboxes)
	}
	outbox, err := os.Stat(outboxes[0])
	assert.NoError(t, err)
	t.Logf("%d workspaces kept; the outbox takes %d KiB", len(expected), outbox.Size()>>10)
}

const fileWriteInterval = 100

func formatSessionID(n int) string { return fmt.Sprintf("short%07d", n) }

// runShortSession calls a server and stops the session. Depending on n, it also exercises one other feature.
func runShortSession(t *testing.T, p *harnesskit.ControlPlane, n int) {
	ctx, cancel := withTestTimeout(t.Context())
	defer cancel()
	var extraEntries []proto.MCPServer
	if n%10 == 1 {
		extraEntries = append(extraEntries, newServerEntry(formatSessionID(n), "broken", "-exit", "1"))
	}
	session, callers, err := openSession(ctx, p.Executor(), formatSessionID(n), []string{"only"}, extraEntries...)
	assert.NoError(t, err)
	switch {
	case n%fileWriteInterval == 0:
		err = callers[0].exchangeExpectingSuccess(ctx, newToolCall("append", `"path":"kept","text":"x"`, "appended"))
	case n%10 == 2:
		var result proto.ToolResultParams
		if result, err = session.Run(ctx, newBashCall("mktemp")); err == nil && result.Content[len(result.Content)-1].Text != "exit_code: 0" {
			t.Fatalf("mktemp returned %+v", result)
		}
	case n%10 == 3:
		_, _, err = session.StartProcess(ctx, proto.ProcessStartParams{Argv: []string{"sleep", "1000"}})
	case n%10 == 4:
		err = callers[0].exchangeExpectingSuccess(ctx, newToolCall("orphan", `"text":"left-by-soak"`, "started"))
	}
	assert.NoError(t, err)
	assert.NoError(t, session.Stop(ctx, "done"))
}
