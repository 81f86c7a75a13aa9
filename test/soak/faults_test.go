//go:build soak

package soak

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

var (
	duration = flag.Duration("duration", 30*time.Minute, "how long to inject faults; every kind is injected at least once")
	seed     = flag.Uint64("seed", 1, "the random seed for the order and duration of the faults")
)

// These are far shorter than the published defaults, so that tokens and leases expire often.
const (
	tokenTTL = 6 * time.Second
	leaseTTL = 12 * time.Second
)

var bothDirections = []string{"upstream", "downstream"}

// faultInjector runs one daemon under a workload, and injects faults into its network and control plane.
type faultInjector struct {
	t            *testing.T
	random       *rand.Rand
	plane        *harnesskit.ControlPlane
	proxy        *toxiproxy
	rejectTokens atomic.Bool // makes the token endpoint respond with 503
	daemon       *daemon
	workload     *workload
}

type fault struct {
	name   string
	weight int
	inject func(*faultInjector)
}

var faults = []fault{
	{"delay", 3, func(fi *faultInjector) {
		latency := 20 + fi.random.IntN(500)
		fi.proxy.addToxicFor(fi.randomDuration(8*time.Second),
			toxic{"latency", fmt.Sprintf(`"latency":%d,"jitter":%d`, latency, latency/2), 1}, bothDirections...)
	}},
	{"reset of all", 3, func(fi *faultInjector) {
		fi.proxy.addToxicFor(time.Second, toxic{"reset_peer", "", 1}, fi.randomDirections()...)
	}},
	{"reset of some", 3, func(fi *faultInjector) {
		fi.proxy.addToxicFor(fi.randomDuration(3*time.Second), toxic{"reset_peer", "", 0.4}, fi.randomDirections()...)
	}},
	{"short black hole", 2, func(fi *faultInjector) {
		fi.proxy.addToxicFor(fi.randomDuration(leaseTTL/2), toxic{"timeout", "", 1}, fi.randomDirections()...)
	}},
	{"black hole past the lease", 1, func(fi *faultInjector) {
		fi.proxy.addToxicFor(leaseTTL+fi.randomDuration(leaseTTL/2), toxic{"timeout", "", 1}, fi.randomDirections()...)
	}},
	// Long enough for an MCP channel's keepalive to time out when the control socket is not affected.
	{"black hole for some", 1, func(fi *faultInjector) {
		fi.proxy.addToxicFor(45*time.Second, toxic{"timeout", "", 0.4}, fi.randomDirections()...)
	}},
	{"control plane restart", 1, func(fi *faultInjector) { fi.plane.Restart(fi.randomDuration(3 * time.Second)) }},
	{"control plane crash", 1, func(fi *faultInjector) {
		defer fi.proxy.addToxic(toxic{"timeout", "", 1}, bothDirections...)() // blocks the close frames
		fi.plane.Restart(fi.randomDuration(3 * time.Second))
	}},
	{"token expiry", 2, func(fi *faultInjector) {
		fi.waitForRecovery() // a token can expire only on an established connection
		fi.rejectTokens.Store(true)
		defer fi.rejectTokens.Store(false)
		time.Sleep(tokenTTL + time.Second)
	}},
}

// ServeHTTP is the control plane's handler, with the token endpoint's fault applied.
func (fi *faultInjector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost && fi.rejectTokens.Load() {
		http.Error(w, "the token service is down", http.StatusServiceUnavailable)
		return
	}
	fi.plane.ServeHTTP(w, r)
}

func (fi *faultInjector) randomDuration(maxDuration time.Duration) time.Duration {
	return time.Duration(fi.random.Int64N(int64(maxDuration)))
}

func (fi *faultInjector) randomDirections() []string {
	return [][]string{bothDirections, bothDirections[:1], bothDirections[1:]}[fi.random.IntN(3)]
}

func TestDaemonRecoversFromFaults(t *testing.T) {
	for name, socketPerServer := range channelModes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fi := &faultInjector{t: t, random: rand.New(rand.NewPCG(*seed, uint64(len(name))))}
			fi.plane = harnesskit.NewUnstarted(t, harnesskit.Options{
				SocketPerServer: socketPerServer, TokenTTL: tokenTTL, LeaseTTL: leaseTTL, HeartbeatInterval: time.Second,
			})
			fi.plane.Server.Config.Handler = fi
			fi.plane.Server.Start()
			fi.proxy = startToxiproxy(t, fi.plane.Server.Listener.Addr().String())
			fi.daemon = startDaemon(t, "http://"+fi.proxy.Listen)

			// The baseline is measured after a fault-free warm-up, which opens the outbox and grows the stacks.
			fi.workload = startWorkload(t, fi.plane)
			fi.waitForRecovery()
			time.Sleep(5 * time.Second)
			fi.workload.stop()
			baseline := fi.daemon.measureIdleUsage()

			fi.workload = startWorkload(t, fi.plane)
			fi.injectFaults()
			fi.workload.stop()
			fi.workload.checkEffects(fi.daemon.home)
			fi.checkCoverage()
			fi.daemon.expectUsageWithin(baseline)
		})
	}
}

// injectFaults injects faults in shuffled rounds. Half are injected without waiting for recovery from the previous one.
func (fi *faultInjector) injectFaults() {
	var round []fault
	for _, f := range faults {
		round = append(round, slices.Repeat([]fault{f}, f.weight)...)
	}
	stopKilling := fi.startKillingServers()
	defer stopKilling()
	injectedCounts := map[string]int{}
	var recoverySeconds []float64
	startTime := time.Now()
	for n := 0; (time.Since(startTime) < *duration || len(injectedCounts) < len(faults)) && !fi.t.Failed(); n++ {
		if n%len(round) == 0 {
			fi.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		f := round[n%len(round)]
		if time.Since(startTime) >= *duration && injectedCounts[f.name] > 0 {
			continue
		}
		injectedCounts[f.name]++
		fi.t.Log(time.Now().Format(time.TimeOnly), f.name)
		f.inject(fi)
		if fi.random.IntN(2) == 0 {
			recoverySeconds = append(recoverySeconds, fi.waitForRecovery().Seconds())
		}
		time.Sleep(fi.randomDuration(4 * time.Second))
	}
	recoverySeconds = append(recoverySeconds, fi.waitForRecovery().Seconds())
	fi.t.Logf("-seed %d, %s: %v", *seed, time.Since(startTime).Round(time.Second), injectedCounts)
	fi.t.Logf("from a fault's end until every server had responded again: median %.1f s, longest %.1f s",
		measure.Median(recoverySeconds), slices.Max(recoverySeconds))
}

// waitForRecovery waits until every server has responded to a new request, and returns how long that took.
func (fi *faultInjector) waitForRecovery() time.Duration {
	startTime := time.Now()
	for {
		unresponsive := fi.workload.listUnresponsiveServers(startTime)
		if len(unresponsive) == 0 {
			return time.Since(startTime)
		}
		if time.Since(startTime) > testkit.Timeout {
			fi.t.Fatalf("%s: %v did not recover; the connection status is %#v", time.Now().Format(time.TimeOnly), unresponsive,
				fi.daemon.getStatus().Connection)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// startKillingServers kills one of the daemon's servers about every two seconds.
func (fi *faultInjector) startKillingServers() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	killedCount := 0
	wg.Go(func() {
		for sleepRandom(ctx, 4*time.Second) {
			if servers := fi.daemon.listServerPIDs(); len(servers) > 0 && fi.daemon.killServer(servers[rand.N(len(servers))]) {
				killedCount++
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
		fi.t.Logf("%d servers killed", killedCount)
	}
}

func (d *daemon) listServerPIDs() []int {
	return slices.DeleteFunc(d.ListPIDs(), func(pid int) bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return string(name) != "fakeserver\n"
	})
}

// killServer opens a handle on pid before checking that it is the daemon's server, so a reused pid is never killed.
func (d *daemon) killServer(pid int) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // it only closes the handle
	return slices.Contains(d.listServerPIDs(), pid) && process.Kill() == nil
}

func (fi *faultInjector) checkCoverage() {
	connection, requests, commands := fi.daemon.getStatus().Connection, fi.workload.requests, fi.workload.commands
	tokenExpiryCount := bytes.Count(fi.daemon.Log(), []byte("the token has expired"))
	fi.t.Logf("%d connections, %d leases and %d tokens expired, %d sessions assigned",
		connection.Connections, connection.LeasesExpired, tokenExpiryCount, fi.workload.sessionCount)
	fi.t.Logf("MCP requests: %d succeeded, %d got -32008, %d lost their channel", requests.succeeded, requests.unavailable, requests.lost)
	fi.t.Logf("commands: %d succeeded, %d got an error", commands.succeeded, commands.lost)
	if slices.Contains([]int{connection.LeasesExpired, tokenExpiryCount, requests.lost, commands.succeeded}, 0) {
		fi.t.Error("a meaningful run needs an expired lease, an expired token, a lost request and a successful command")
	}
}
