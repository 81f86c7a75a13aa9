// Package chaos runs tool calls with side effects through the real daemon while it is disconnected and
// killed, and checks that every call runs at most once and gets exactly one result.
package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
)

var seed = flag.Uint64("seed", 1, "the random seed for the calls and the frames at which faults are injected")

const (
	callCount       = 2000
	callerCount     = 16
	killCount       = 32
	disconnectCount = 12 // each adds the daemon's reconnect delay to the run time

	sessionID = "chaos"
)

func formatCallID(n int) string { return fmt.Sprintf("call%04d", n) }

// generateCalls returns calls that each add their id to a file, so that a second execution is detectable.
func generateCalls(random *rand.Rand) (toolCalls []harness.ToolCall) {
	for n := range callCount {
		id := formatCallID(n)
		call := harness.ToolCall{ID: id, Tool: "bash", Input: fmt.Appendf(nil, `{"command":"echo %s >>appended"}`, id)}
		if random.IntN(2) == 0 {
			input := fmt.Appendf(nil, `{"path":"edited","old_string":"END","new_string":"%s\nEND"}`, id)
			call = harness.ToolCall{ID: id, Tool: "edit", Input: input}
		}
		toolCalls = append(toolCalls, call)
	}
	return toolCalls
}

func TestEveryCallRunsAtMostOnceAndGetsOneResult(t *testing.T) {
	t.Logf("-seed %d", *seed)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	random := rand.New(rand.NewPCG(*seed, 0))
	toolCalls := generateCalls(random)
	relay := newRelay(random)
	relayServer := httptest.NewUnstartedServer(relay)
	t.Cleanup(relayServer.Close)
	address := "http://" + relayServer.Listener.Addr().String()
	plane := harnesskit.Start(t, harnesskit.Options{BaseURL: address, HeartbeatInterval: 100 * time.Millisecond})
	daemon := newDaemon(t, address, cancel)
	relay.plane, relay.killDaemon = plane, daemon.kill
	relayServer.Start()
	defer daemon.startRestartLoop()()

	client := client{executor: plane.Executor()}
	_, err := client.runCall(ctx, harness.ToolCall{Tool: "write", Input: json.RawMessage(`{"path":"edited","content":"END"}`)})
	assert.NoError(t, err)
	results := make([]proto.ToolResultParams, callCount)
	forEachCallParallel(func(n int) {
		var err error
		results[n], err = client.runCall(ctx, toolCalls[n])
		if err != nil && ctx.Err() == nil {
			t.Errorf("%s has no result: %v", formatCallID(n), err)
		}
	})
	// Simulate a control plane that lost its results: repeat every call against a restarted daemon.
	daemon.kill()
	forEachCallParallel(func(n int) {
		if _, err := client.runCall(ctx, toolCalls[n]); err != nil && !errors.Is(err, harness.ErrAlreadyCompleted) && ctx.Err() == nil {
			t.Errorf("%s, repeated: %v", formatCallID(n), err)
		}
	})
	if ctx.Err() != nil {
		t.Fatalf("the calls did not finish: %v", ctx.Err())
	}
	checkResults(t, results, countExecutions(t, daemon.home), relay)
}

func forEachCallParallel(operation func(n int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range callerCount {
		wg.Go(func() {
			for n := next.Add(1) - 1; n < callCount; n = next.Add(1) - 1 {
				operation(int(n))
			}
		})
	}
	wg.Wait()
}

// countExecutions returns how many times each call id ran.
func countExecutions(t *testing.T, home string) map[string]int {
	counts := map[string]int{}
	for _, name := range []string{"appended", "edited"} {
		content, err := os.ReadFile(filepath.Join(home, "workspaces", sessionID, name))
		assert.NoError(t, err)
		for id := range strings.FieldsSeq(string(content)) {
			counts[id]++
		}
	}
	return counts
}

func checkResults(t *testing.T, results []proto.ToolResultParams, executionCounts map[string]int, relay *relay) {
	relay.mu.Lock()
	defer relay.mu.Unlock()
	var interruptedCount, resentCount int
	for n, result := range results {
		id := formatCallID(n)
		sentResults := relay.results[id]
		for _, other := range sentResults {
			if other != sentResults[0] {
				t.Errorf("%s got two different results:\n%s\n%s", id, sentResults[0], other)
			}
		}
		if len(sentResults) > 1 {
			resentCount++
		}
		switch {
		case len(sentResults) == 0 || result.ToolCallID != id:
			t.Errorf("%s got no result", id)
		case executionCounts[id] > 1:
			t.Errorf("%s ran %d times", id, executionCounts[id])
		case strings.HasPrefix(result.Content[0].Text, "interrupted: "):
			interruptedCount++
		case result.IsError || executionCounts[id] != 1:
			t.Errorf("%s ran %d times and returned %+v", id, executionCounts[id], result)
		}
	}
	t.Logf("%d kills and %d disconnects: %d calls interrupted, %d results resent",
		relay.injectedCounts[faultKill], relay.injectedCounts[faultDisconnect], interruptedCount, resentCount)
	// A fault is not injected if an earlier fault prevents the frame that triggers it.
	if relay.injectedCounts[faultKill] < killCount/2 || relay.injectedCounts[faultDisconnect] < disconnectCount/2 ||
		interruptedCount == 0 || resentCount == 0 {
		t.Error("too few faults, interrupted calls or resent results for a meaningful run")
	}
	if limit := (relay.injectedCounts[faultKill] + 1) * callerCount; interruptedCount > limit {
		t.Errorf("%d calls were interrupted, but only %d can have been running at a kill", interruptedCount, limit)
	}
}

// client makes tool calls, and assigns the session again whenever the daemon has lost it.
type client struct {
	executor *harness.Executor
	mu       sync.Mutex
	session  *harness.Session
}

func (c *client) runCall(ctx context.Context, call harness.ToolCall) (proto.ToolResultParams, error) {
	for {
		session, err := c.ensureSession(ctx)
		if err != nil {
			return proto.ToolResultParams{}, err
		}
		result, err := session.Run(ctx, call)
		if proto.ErrorCode(err) != proto.CodeSessionNotActive {
			return result, err
		}
	}
}

func (c *client) ensureSession(ctx context.Context) (*harness.Session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.session == nil || c.session.Err() != nil {
		session, err := c.executor.NewSession(sessionID, nil)
		if err != nil {
			return nil, err
		}
		c.session = session
		if err := c.session.Assign(ctx, nil); err != nil && c.session.Err() == nil {
			return nil, err
		}
	}
	return c.session, nil
}
