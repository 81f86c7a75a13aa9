package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
)

// Daemon is an `executord run` process.
type Daemon struct {
	Pid int

	t          testing.TB
	cmd        *exec.Cmd
	outputPath string // the path of the file that receives stdout and stderr
	exited     chan struct{}
}

// DaemonCommand returns the command for `executord run` with these settings, a new BMA_HOME and no
// inherited environment. Each of flagsAndEnv is a flag, or a NAME=VALUE that overrides earlier ones.
func DaemonCommand(t testing.TB, settings string, flagsAndEnv ...string) *exec.Cmd {
	t.Helper()
	settingsPath := filepath.Join(t.TempDir(), "executord.yaml")
	assert.NoError(t, os.WriteFile(settingsPath, []byte(settings), 0o600))
	cmd := exec.Command(Binary(t, "./cmd/executord"), "run")
	cmd.Env = []string{"BMA_HOME=" + t.TempDir(), "EXECUTORD_SETTINGS=" + settingsPath, "AWS_EC2_METADATA_DISABLED=true"}
	for _, argument := range flagsAndEnv {
		if strings.HasPrefix(argument, "-") {
			cmd.Args = append(cmd.Args, argument)
		} else {
			cmd.Env = append(cmd.Env, argument)
		}
	}
	return cmd
}

// StartDaemon starts cmd, and stops it when the test ends. If the test failed, it logs the output's tail.
func StartDaemon(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	assert.NoError(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	assert.NoError(t, cmd.Start())
	d := &Daemon{Pid: cmd.Process.Pid, t: t, cmd: cmd, outputPath: output.Name(), exited: make(chan struct{})}
	go func() {
		defer close(d.exited)
		_ = cmd.Wait() // Daemon.Wait returns the exit code
	}()
	t.Cleanup(func() {
		if text := d.Output(); t.Failed() {
			t.Logf("the tail of the daemon's output:\n%s", text[max(0, len(text)-6000):])
		}
		d.Signal(syscall.SIGTERM)
		d.Signal(syscall.SIGINT) // a second signal skips the drain
		defer time.AfterFunc(Timeout, func() { d.Signal(syscall.SIGKILL) }).Stop()
		<-d.exited
	})
	return d
}

// Output returns what the daemon has written so far.
func (d *Daemon) Output() string {
	text, _ := os.ReadFile(d.outputPath) // the file exists until the test ends
	return string(text)
}

// WaitForOutput waits until the daemon has written text.
func (d *Daemon) WaitForOutput(text string) {
	d.t.Helper()
	WaitUntil(d.t, "the daemon to write "+text, func() bool { return strings.Contains(d.Output(), text) })
}

// Signal sends signal to the daemon, if it is still running.
func (d *Daemon) Signal(signal syscall.Signal) { _ = d.cmd.Process.Signal(signal) }

// Wait waits for the daemon to exit, and returns its exit code, or -1 after a fatal signal.
func (d *Daemon) Wait() int {
	d.t.Helper()
	Receive(d.t, d.exited)
	return d.cmd.ProcessState.ExitCode()
}

// FindProcesses returns the pids of the running processes whose command line contains marker. It can
// identify a sandboxed child, whose getpid result is valid only in its own PID namespace.
func FindProcesses(marker string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is well formed
	for _, path := range paths {
		if cmdline, _ := os.ReadFile(path); bytes.Contains(cmdline, []byte(marker)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}
