package chaos

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/harnesskit"
	"github.com/executord/executord/test/support/testkit"
)

// daemon runs the real binary, and restarts it after each kill, as a service manager would.
type daemon struct {
	t          *testing.T
	program    string
	home       string
	env        []string
	cancelTest func()

	mu      sync.Mutex
	process *os.Process
	killed  bool
	stopped bool
}

func newDaemon(t *testing.T, url string, cancelTest func()) *daemon {
	dir := t.TempDir()
	settings := filepath.Join(dir, "executord.yaml")
	assert.NoError(t, os.WriteFile(settings, []byte("builtins: [bash, files]\n"), 0o600))
	home := filepath.Join(dir, "home")
	env := append(harnesskit.EnvironmentVariables(url), "PATH=/usr/bin:/bin", "BMA_HOME="+home, "EXECUTORD_SETTINGS="+settings)
	return &daemon{t: t, program: testkit.Binary(t, "./cmd/executord"), home: home, cancelTest: cancelTest, env: env}
}

func (d *daemon) startRestartLoop() (stop func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		for d.runOnce() {
		}
	})
	return func() {
		d.mu.Lock()
		d.stopped = true
		d.mu.Unlock()
		d.kill()
		wg.Wait()
	}
}

func (d *daemon) runOnce() (shouldRestart bool) {
	var log bytes.Buffer
	command := exec.Command(d.program, "run", "--log-level", "warn")
	command.Env, command.Stderr = d.env, &log
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopped {
		return false
	}
	err := command.Start()
	d.process, d.killed = command.Process, false
	if err == nil {
		d.mu.Unlock()
		err = command.Wait()
		d.mu.Lock()
	}
	if !d.killed {
		d.t.Errorf("the daemon exited without being killed (%v):\n%s", err, &log)
		d.cancelTest()
	}
	return d.killed
}

func (d *daemon) kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process != nil {
		d.killed = true
		_ = d.process.Kill() // it may have been killed already
	}
}
