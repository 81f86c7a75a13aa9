package host_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/mcpbridge"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

func TestRepeatedAssignKeepsAddsAndRemoves(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, ""), "s")
	entry := func(key string) host.Entry {
		e := newFakeEntry(t, key)
		e.SecretEnv = newSecretEnv("TOKEN", "token-12345678")
		return e
	}
	before := session.SetServers([]host.Entry{entry("kept"), entry("removed")})
	unchanged := hostkit.NewClient(t, before[0])
	unchangedPid, removedPid := getPid(unchanged), getPid(hostkit.NewClient(t, before[1]))

	after := session.SetServers([]host.Entry{entry("added"), entry("kept")})
	testkit.Receive(t, before[1].Done())
	if after[1] != before[0] || getPid(unchanged) != unchangedPid || isAlive(removedPid) || !before[1].Retired() {
		t.Errorf("expected the same server and process for kept, and none for removed: %+v", session.Status())
	}
	hostkit.NewClient(t, after[0]).Call("echo", nil)

	session.Close()
	if isAlive(unchangedPid) || session.SetServers([]host.Entry{entry("late")}) != nil {
		t.Error("a server runs after Close")
	}
}

func TestChangedEntryWaitsForPendingCalls(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, ""), "s")
	entry := newFakeEntry(t, "a")
	previous := hostkit.StartServer(t, session, entry)
	oldPid, release := getPid(previous), startBlockedCall(t, previous, session.Workspace())

	var next *hostkit.Client
	for _, version := range []string{"2", "3"} {
		entry.Env = map[string]string{"VERSION": version}
		next = hostkit.StartServer(t, session, entry)
	}
	select {
	case <-next.Server.Current():
		t.Fatal("the new server took over with a call pending")
	default:
	}
	if got := release(); got != "waited<nil>" {
		t.Errorf("the pending call got %q", got)
	}
	if env := getEnvironment(next); env["VERSION"] != "3" || isAlive(oldPid) {
		t.Errorf("the new server has %v; the old one is alive: %v", env, isAlive(oldPid))
	}
}

func TestSecretRotationKeepsChannelAndRedactsBothValues(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, ""), "s")
	entry := newFakeEntry(t, "a")
	entry.SecretEnv = newSecretEnv("TOKEN", "first-12345678")
	client := hostkit.StartServer(t, session, entry)
	oldPid, release := getPid(client), startBlockedCall(t, client, session.Workspace())

	entry.SecretEnv = newSecretEnv("TOKEN", "second-12345678")
	if session.SetServers([]host.Entry{entry})[0] != client.Server {
		t.Fatal("a rotation gave a new server")
	}
	if got := release(); got != "waited<nil>" {
		t.Errorf("the pending call got %q", got)
	}
	if getPid(client) == oldPid {
		t.Fatal("the process was kept")
	}
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", getPid(client)))
	if err == nil && string(environ) != "TOKEN=second-12345678\x00" {
		t.Errorf("the new process has %q", environ)
	}
	if got := client.Call("echo", args{"text": "first-12345678 second-12345678"}); got != "[redacted:TOKEN] [redacted:TOKEN]" {
		t.Errorf("got %q", got)
	}
}

func TestCorrectedEntryEndsOutage(t *testing.T) {
	health := make(chan mcpbridge.Health, 8)
	session, err := newMachine(t, "").Open("s", host.SessionOptions{OnHealth: func(h mcpbridge.Health) { health <- h }})
	assert.NoError(t, err)
	session.SetServers([]host.Entry{newFakeEntry(t, "a", "-exit", "7")})
	if h := testkit.Receive(t, health); h.Available || h.Key != "a" {
		t.Fatalf("got %+v", h)
	}
	hostkit.StartServer(t, session, newFakeEntry(t, "a")).Call("echo", nil)
	if h := testkit.Receive(t, health); !h.Available {
		t.Fatalf("got %+v", h)
	}
	hostkit.StartServer(t, session, newFakeEntry(t, "a", "-banner", "changed")).Call("echo", nil)
	session.Close()
	if len(health) > 0 {
		t.Errorf("a change and a stop reported %+v", <-health)
	}
}

func TestHungServersDoNotBlockOtherStarts(t *testing.T) {
	m := newMachine(t, "")
	var hungEntries []host.Entry
	for i := range 24 {
		hungEntries = append(hungEntries, host.Entry{Key: fmt.Sprint(i), Command: "sh", Args: []string{"-c", "while read -r _; do :; done"}})
	}
	session := hostkit.OpenSession(t, m, "hung")
	session.SetServers(hungEntries)
	startServer(t, m, newFakeEntry(t, "a")).Call("echo", nil)
	hostkit.NewClient(t, session.SetServers(append(hungEntries, newFakeEntry(t, "last")))[len(hungEntries)]).Call("echo", nil)
}

func TestDrainCompletesPendingCallsAndRejectsNewCalls(t *testing.T) {
	session := hostkit.OpenSession(t, newMachine(t, ""), "s")
	client := hostkit.StartServer(t, session, newFakeEntry(t, "a"))
	release := startBlockedCall(t, client, session.Workspace())
	drainResult := make(chan error)
	go func() { drainResult <- session.Drain(testkit.Context(t)) }()
	testkit.WaitUntil(t, "new calls are refused", func() bool {
		_, err := client.TryCall("echo", nil)
		return err != nil
	})
	if got := release(); got != "waited<nil>" {
		t.Errorf("the pending call got %q", got)
	}
	assert.NoError(t, testkit.Receive(t, drainResult))
}

func TestWorkspacePersistsAndIsLockedWhileOpen(t *testing.T) {
	home := hostkit.NewDir(t)
	first, other := hostkit.NewMachine(t, host.Options{Home: home}), hostkit.NewMachine(t, host.Options{Home: home})
	session := hostkit.OpenSession(t, first, "s")
	hostkit.StartServer(t, session, newFakeEntry(t, "a")).Call("append", args{"path": "kept", "text": "mine"})
	for _, m := range []*host.Machine{first, other} {
		if _, err := m.Open("s", host.SessionOptions{}); !errors.Is(err, host.ErrInUse) {
			t.Errorf("opening it twice gave %v", err)
		}
	}
	first.Close()
	if _, err := first.Open("s", host.SessionOptions{}); !errors.Is(err, host.ErrClosed) {
		t.Errorf("a closed machine gave %v", err)
	}
	got := hostkit.StartServer(t, hostkit.OpenSession(t, other, "s"), newFakeEntry(t, "a")).Call("read", args{"path": "kept"})
	if got != "mine" {
		t.Errorf("got %q", got)
	}
}
