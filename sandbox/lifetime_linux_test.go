package sandbox_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// detachGrandchild starts a grandchild that has forked twice and left the agent's session.
func (a *agent) detachGrandchild() {
	a.t.Helper()
	a.expectAllowed("detach")
	if !a.isGrandchildRunning() {
		a.t.Fatal("the grandchild never ran")
	}
}

func (a *agent) isGrandchildRunning() bool {
	_, _ = a.stderrConn.Write([]byte("?")) // it fails if every process has exited
	n, _ := a.stderrConn.Read(make([]byte, 1))
	return n == 1
}

// waitForTreeExit returns the tree's stderr output, after its last process has exited.
func (a *agent) waitForTreeExit() string {
	a.t.Helper()
	rest, err := io.ReadAll(a.stderrConn)
	if err != nil {
		a.t.Fatalf("a process of the tree is still running: %v", err)
	}
	return string(rest)
}

func TestGrandchildIsKilledWhenChildExits(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		for _, policy := range []*sandbox.Policy{s.newPolicy("own"), nil} {
			for expected, terminate := range map[string]func(*agent){
				"killed by signal SIGKILL": (*agent).Kill,
				"killed by signal SIGTERM": func(a *agent) { a.Terminate(testkit.Timeout) },
				"exited with status 7":     func(a *agent) { assert.NoError(t, json.NewEncoder(a.conn).Encode([]string{"exit", "7"})) },
			} {
				child := s.startAgent(policy)
				child.detachGrandchild()
				terminate(child)
				testkit.Receive(t, child.Done())
				if child.isGrandchildRunning() || child.Exit().String() != expected {
					t.Errorf("expected %q and no grandchild once Done is closed; got %q", expected, child.Exit())
				}
			}
		}
	})
}

// runDaemon starts an agent on this process's streams, and waits to be killed.
func runDaemon(tierName, workspace string) {
	var k tierVariant
	if _, err := fmt.Sscan(tierName, &k.name, &k.abi); err != nil {
		panic(err)
	}
	child, err := k.newSandbox(context.Background(), func() []string { return nil }, nil).Start(context.Background(), sandbox.Spec{
		Path: os.Args[0], Args: []string{os.Args[0], "agent"}, Env: []string{"PATH=/usr/bin:/bin"},
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Policy: newWorkspacePolicy(workspace, os.Args[0]),
	})
	if err != nil {
		panic(err)
	}
	os.Exit(child.Exit().Code)
}

func TestGrandchildIsKilledWhenDaemonIsKilled(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		child, stdio, stderr := newAgent(t)
		daemon := exec.CommandContext(t.Context(), testBinary, "daemon", fmt.Sprint(s.name, " ", s.abi), s.makeDir("workspace"))
		daemon.Stdin, daemon.Stdout, daemon.Stderr = stdio, stdio, stderr
		assert.NoError(t, daemon.Start(), stdio.Close(), stderr.Close())
		child.detachGrandchild()
		assert.NoError(t, daemon.Process.Kill())
		assert.ErrorContains(t, daemon.Wait(), "killed")
		child.waitForTreeExit()
	})
}

func TestTreeExitsWhenShimIsKilled(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		child := s.startAgent(s.newPolicy("own"))
		child.detachGrandchild()
		status, err := os.ReadFile("/proc/" + child.pid() + "/status")
		assert.NoError(t, err)
		var shim int
		_, after, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(after, &shim); err != nil || shim <= 1 {
			t.Fatalf("no parent in %s", status)
		}
		assert.NoError(t, syscall.Kill(shim, syscall.SIGKILL))
		testkit.Receive(t, child.Done())
		if _, err := child.conn.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // never wrapped
			t.Errorf("the child outlives its shim: %v", err)
		}
		child.waitForTreeExit()
	})
}

// respawnScript starts itself again in a new session and exits, so that its pid is stale as soon as it is listed.
// Its process count is constant, and it stops after $1 iterations, or when its file is removed.
const respawnScript = `#!/bin/sh
[ $(($1 % 1000)) = 990 ] && echo hopping >&2
[ $1 = 0 ] && { echo outran >&2; exit; }
setsid "$0" $(($1 - 1)) >/dev/null &
`

func TestKillStopsContinuouslyForkingTree(t *testing.T) {
	if _, err := exec.LookPath("setsid"); err != nil {
		assert.SkipUnlessCI(t, "%v", err)
	}
	forEachTier(t, func(t *testing.T, s *fixture) {
		policy := s.newPolicy("own")
		script := s.writeFile("state/own/hop", respawnScript, 0o755)
		child := s.startAgent(policy)
		child.expectAllowed("sh", fmt.Sprintf("for chain in 1 2 3; do %s 5000; done", script))
		first, err := bufio.NewReader(child.stderrConn).ReadString('\n')
		if first != "hopping\n" {
			t.Fatalf("got %q, %v", first, err)
		}
		child.Kill()
		if rest := child.waitForTreeExit(); strings.Contains(rest, "outran") {
			t.Error("the tree ran to its own end")
		}
	})
}

func TestTerminateKillsChildThatIgnoresSIGTERM(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		conn, stdio := newSocketPair(t)
		child, err := s.sandbox.Start(t.Context(), sandbox.Spec{
			Path: "/bin/sh", Args: []string{"sh", "-c", "trap '' TERM; echo; read -r _"}, Stdin: stdio, Stdout: stdio, Policy: s.newPolicy("own"),
		})
		assert.NoError(t, err, stdio.Close())
		_, err = conn.Read(make([]byte, 1))
		child.Terminate(time.Millisecond)
		if child.Exit().Signal != syscall.SIGKILL || err != nil || child.Signal(syscall.SIGTERM) == nil {
			t.Errorf("got %v, %v", child.Exit(), err)
		}
	})
}
