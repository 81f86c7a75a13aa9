//go:build soak

package soak

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	random "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/executord/executord/executor/harness"
	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
)

const (
	workloadSessionCount = 16
	effectsFile          = "effects"
)

var workloadServerKeys = []string{"a", "b"}

// workload makes continuous calls in several sessions, and assigns each again whenever it is lost.
type workload struct {
	t     testing.TB
	plane *harnesskit.ControlPlane
	stop  func() // ends the sessions and waits for their callers

	mu           sync.Mutex
	requests     outcomeCounts
	commands     outcomeCounts // calls of the bash tool
	sessionCount int
	lastSuccess  map[string]time.Time // by server: the send time of its latest successful request
	effects      []string             // the side effects whose calls reported success
}

func startWorkload(t testing.TB, p *harnesskit.ControlPlane) *workload {
	w := &workload{t: t, plane: p, lastSuccess: map[string]time.Time{}}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for n := range workloadSessionCount {
		wg.Go(func() {
			for sleepRandom(ctx, 200*time.Millisecond) {
				w.runSession(ctx, fmt.Sprint("busy", n))
			}
		})
	}
	w.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(w.stop)
	return w
}

// sleepRandom sleeps for a random time of up to maxDuration, and reports whether ctx is still active.
func sleepRandom(ctx context.Context, maxDuration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(random.N(maxDuration)):
	}
	return ctx.Err() == nil
}

func (w *workload) withLock(operation func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	operation()
}

// runSession uses a session until it is lost or its random lifetime expires. One of its servers cannot start.
func (w *workload) runSession(ctx context.Context, id string) {
	outageCount := 0
	session, err := w.plane.Executor().NewSession(id, func(event harness.Event) {
		if event.ServerKey == "broken" {
			outageCount++
			if outageCount > 1 {
				w.t.Errorf("%s got two events for one outage: %+v", id, event)
			}
		}
	})
	if err != nil {
		return // the control plane is down
	}
	defer func() {
		ctx, cancel := withTestTimeout(context.Background())
		defer cancel()
		if err := session.Stop(ctx, "done"); err != nil {
			w.t.Error(err)
		}
	}()
	entries := []proto.MCPServer{newServerEntry(id, "broken", "-exit", "1")}
	for _, key := range workloadServerKeys {
		entries = append(entries, newServerEntry(id, key))
	}
	if session.Assign(ctx, entries) != nil {
		return
	}
	w.withLock(func() { w.sessionCount++ })
	ctx, cancel := context.WithTimeout(ctx, random.N(5*time.Minute))
	defer cancel()
	var wg sync.WaitGroup
	for _, key := range workloadServerKeys {
		wg.Go(func() {
			for session.Err() == nil && sleepRandom(ctx, 100*time.Millisecond) {
				w.useChannel(ctx, session, key)
			}
		})
	}
	wg.Go(func() {
		for session.Err() == nil && sleepRandom(ctx, 6*time.Second) {
			w.runCommand(session)
		}
	})
	select {
	case <-session.Done():
		cancel()
	case <-ctx.Done():
	}
	wg.Wait()
}

// useChannel calls a server until its channel is lost or ctx ends. It never cancels a pending request.
func (w *workload) useChannel(ctx context.Context, session *harness.Session, key string) {
	dialCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := context.AfterFunc(ctx, cancel)
	c, err := connectCaller(dialCtx, session, key)
	stop()
	if err == nil {
		defer c.conn.Close()
	}
	for err == nil && sleepRandom(ctx, time.Second) {
		err = w.runBatch(c, session.ID(), key)
	}
	if errors.Is(err, errInvariant) {
		w.t.Errorf("%s %s/%s: %v", time.Now().Format(time.TimeOnly), session.ID(), key, err)
	}
}

func (w *workload) runBatch(c *caller, session, key string) error {
	effect := rand.Text()
	requests := []request{newIdentityRequest(session, key), newEchoCall(rand.Text()),
		newToolCall("append", fmt.Sprintf(`"path":%q,"text":"%s\n"`, effectsFile, effect), "appended")}
	switch random.N(20) {
	case 0:
		requests = append(requests, newEchoCall(strings.Repeat(rand.Text(), random.N(8000))))
	case 1, 2, 3:
		// The server responds to this request after a delay, even if its channel has closed by then.
		text := rand.Text()
		requests = append(requests, newToolCall("sleep", fmt.Sprintf(`"text":%q,"count":%d`, text, random.N(3000)), text))
	}
	sendTime := time.Now()
	result, err := c.exchangeBatch(context.Background(), requests...)
	w.withLock(func() {
		w.requests.succeeded += result.succeeded
		w.requests.unavailable += result.unavailable
		w.requests.lost += result.lost
		if result.succeeded == len(requests) {
			w.lastSuccess[session+"/"+key] = sendTime
			w.effects = append(w.effects, effect)
		}
	})
	return err
}

func (w *workload) runCommand(session *harness.Session) {
	ctx, cancel := withTestTimeout(context.Background())
	defer cancel()
	effect := rand.Text()
	result, err := session.Run(ctx, newBashCall("echo "+effect+" | tee -a "+effectsFile))
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		w.t.Errorf("%s %s: a command got neither a result nor an error", time.Now().Format(time.TimeOnly), session.ID())
	case err != nil || result.IsError:
		w.commands.lost++
	case !strings.HasPrefix(result.Content[0].Text, effect):
		w.t.Errorf("%s: echo %s returned %+v", session.ID(), effect, result)
	default:
		w.commands.succeeded++
		w.effects = append(w.effects, effect)
	}
}

// listUnresponsiveServers returns the servers with no successful request that was sent after since.
func (w *workload) listUnresponsiveServers(since time.Time) (servers []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for n := range workloadSessionCount {
		for _, key := range workloadServerKeys {
			if server := fmt.Sprintf("busy%d/%s", n, key); !w.lastSuccess[server].After(since) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

// checkEffects checks in the workspaces that no request ran twice, and that every successful request ran.
func (w *workload) checkEffects(home string) {
	paths, err := filepath.Glob(filepath.Join(home, "workspaces", "*", effectsFile))
	assert.NoError(w.t, err)
	executed := map[string]bool{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		assert.NoError(w.t, err)
		for effect := range strings.FieldsSeq(string(content)) {
			if executed[effect] {
				w.t.Errorf("%s contains %s twice", path, effect)
			}
			executed[effect] = true
		}
	}
	for _, effect := range w.effects {
		if !executed[effect] {
			w.t.Fatalf("the call that writes %s succeeded, but no workspace contains it", effect)
		}
	}
	w.t.Logf("%d side effects, none twice", len(executed))
}
