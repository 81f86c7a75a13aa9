//go:build soak

package soak

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
)

const (
	concurrentSessionCount = 256
	concurrentServerCount  = 1000
	// A heartbeat counts as missed after two intervals without one. The published interval is 15 s.
	heartbeatInterval = 2 * time.Second
	loadDuration      = 15 * time.Second
)

func TestManyConcurrentSessions(t *testing.T) {
	for name, socketPerServer := range channelModes {
		t.Run(name, func(t *testing.T) {
			p := harnesskit.NewUnstarted(t, harnesskit.Options{SocketPerServer: socketPerServer, HeartbeatInterval: heartbeatInterval})
			renewals := &renewalListener{Listener: p.Server.Listener}
			p.Server.Listener = renewals
			p.Server.Start()
			d := startDaemon(t, p.Server.URL)
			runShortSession(t, p, 0) // the multiplexed socket remains open after the first session, so the baseline includes it
			baseline := d.measureIdleUsage()

			// The runtime retains goroutine structures up to the peak count, and returns pages to the OS lazily.
			// So the memory check is on the heap growth between the first and the second cycle.
			runLoadCycle(t, p, d)
			afterFirstCycle := d.measureUsage()
			t.Logf("after the first cycle: %v", afterFirstCycle)
			baseline.heap, baseline.resident = 1.2*afterFirstCycle.heap, math.Inf(1)
			runLoadCycle(t, p, d)
			count, longest := renewals.findLongestGap()
			t.Logf("%d heartbeats, %s apart at most", count, longest.Round(10*time.Millisecond))
			if connection := d.getStatus().Connection; longest >= 2*heartbeatInterval || connection.Connections != 1 {
				t.Errorf("a heartbeat was missed; the connection status is %#v", connection)
			}
			d.expectUsageWithin(baseline)
		})
	}
}

// runLoadCycle assigns every session concurrently, calls their servers for loadDuration, and stops them concurrently.
func runLoadCycle(t *testing.T, p *harnesskit.ControlPlane, d *daemon) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	startTime := time.Now()
	sessions, callers := make([]*harness.Session, concurrentSessionCount), make([][]*caller, concurrentSessionCount)
	runConcurrently(t, concurrentSessionCount, func(n int) (err error) {
		var keys []string
		for server := n; server < concurrentServerCount; server += concurrentSessionCount {
			keys = append(keys, fmt.Sprint("server", server))
		}
		sessions[n], callers[n], err = openSession(ctx, p.Executor(), fmt.Sprint("many", n), keys)
		return err
	})
	t.Logf("%d sessions assigned concurrently; all %d servers had responded after %s",
		concurrentSessionCount, concurrentServerCount, time.Since(startTime).Round(100*time.Millisecond))
	callAllServers(ctx, t, slices.Concat(callers...))
	if runningCount := len(d.listServerPIDs()); runningCount != concurrentServerCount {
		t.Errorf("%d servers are running", runningCount)
	}
	peak := d.scrapeMetrics(d.getStatus().Health)
	t.Logf("with all live: %.0f descriptors, %.0f goroutines, %.0f MiB resident",
		peak["process_open_fds"], peak["go_goroutines"], toMebibytes(peak["process_resident_memory_bytes"]))

	startTime = time.Now()
	runConcurrently(t, concurrentSessionCount, func(n int) error { return sessions[n].Stop(ctx, "done") })
	t.Logf("all stopped in %s", time.Since(startTime).Round(100*time.Millisecond))
}

// runConcurrently calls operation for 0 to count-1 concurrently, and fails the test with the first error.
func runConcurrently(t testing.TB, count int, operation func(n int) error) {
	t.Helper()
	errs := make([]error, count)
	var wg sync.WaitGroup
	for n := range count {
		wg.Go(func() { errs[n] = operation(n) })
	}
	wg.Wait()
	assert.NoError(t, cmp.Or(errs...))
}

// callAllServers calls every server concurrently, about once a second.
func callAllServers(ctx context.Context, t *testing.T, callers []*caller) {
	var roundDurations []time.Duration
	for startTime := time.Now(); time.Since(startTime) < loadDuration; time.Sleep(time.Second) {
		roundStart := time.Now()
		runConcurrently(t, len(callers), func(n int) error { return callers[n].exchangeExpectingSuccess(ctx, newEchoCall(rand.Text())) })
		roundDurations = append(roundDurations, time.Since(roundStart))
	}
	slices.Sort(roundDurations)
	t.Logf("%d rounds of one concurrent call to each server: median round time %s",
		len(roundDurations), roundDurations[len(roundDurations)/2].Round(time.Millisecond))
}

// renewalListener records when the control plane renews the lease, which it does in its response to a register
// or a heartbeat. The bytes can be searched because a WebSocket server's frames are not masked.
type renewalListener struct {
	net.Listener
	mu    sync.Mutex
	times []time.Time
}

func (l *renewalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return renewalConn{conn, l}, err
}

func (l *renewalListener) findLongestGap() (count int, longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	times := append(slices.Clone(l.times), time.Now())
	for i := range l.times {
		longest = max(longest, times[i+1].Sub(times[i]))
	}
	if len(l.times) == 0 {
		longest = time.Since(time.Time{})
	}
	return len(l.times) - 1, longest
}

type renewalConn struct {
	net.Conn
	listener *renewalListener
}

func (c renewalConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte(`"lease_ttl_ms"`)) {
		c.listener.mu.Lock()
		c.listener.times = append(c.listener.times, time.Now())
		c.listener.mu.Unlock()
	}
	return c.Conn.Write(data)
}
