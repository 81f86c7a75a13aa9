package bench

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/proto/channel"
	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

const (
	plainExec  = "plain exec"
	bubblewrap = "bubblewrap"
)

// starter is one way to start the echo server. wait returns after the server has exited.
type starter struct {
	name  string
	start func(stdin, stdout *os.File) (wait func(), err error)
}

func newCommandStarter(name string, argv ...string) starter {
	return starter{name, func(stdin, stdout *os.File) (func(), error) {
		command := exec.Command(argv[0], argv[1:]...)
		command.Env, command.Stdin, command.Stdout, command.Stderr = []string{}, stdin, stdout, os.Stderr
		return func() { _ = command.Wait() }, command.Start() // the caller checks the response, not the exit status
	}}
}

// newStarters returns the subjects, each with a server's default grants, and the names of the sandbox tiers among them.
func newStarters(b *testing.B) (starters []starter, tiers []string) {
	echo, state := buildEchoServer(b), hostkit.NewDir(b)
	policy := sandbox.Policy{Read: append(sandbox.SystemPaths(), echo)}
	bwrapArgv := []string{testkit.Tool(b, "bwrap"), "--unshare-user", "--unshare-pid", "--unshare-ipc",
		"--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"}
	for _, path := range policy.Read {
		if !strings.HasPrefix(path, "/etc/") { // bubblewrap cannot mount on the symlinks among them
			bwrapArgv = append(bwrapArgv, "--ro-bind-try", path, path)
		}
	}
	for _, name := range []string{"workspace", "home", "tmp"} {
		dir := filepath.Join(state, name)
		assert.NoError(b, errors.Join(os.Mkdir(dir, 0o700), os.Chmod(state, 0o711)))
		policy.Private, bwrapArgv = append(policy.Private, dir), append(bwrapArgv, "--bind", dir, dir)
	}
	starters = []starter{newCommandStarter(plainExec, echo), newCommandStarter(bubblewrap, append(bwrapArgv, echo)...)}
	for _, tier := range []sandbox.Tier{sandbox.TierNamespaces, sandbox.TierLandlock, sandbox.TierUID} {
		options := sandbox.Options{Tiers: []sandbox.Tier{tier}, Hidden: func() []string { return []string{state} }}
		tierSandbox, err := sandbox.New(b.Context(), options)
		if err != nil || tierSandbox.Report().Tier != tier {
			b.Fatalf("the tier %s cannot run (is this root?): %v %v", tier, err, tierSandbox.Report().Rejected)
		}
		tiers = append(tiers, string(tier))
		starters = append(starters, starter{string(tier), func(stdin, stdout *os.File) (func(), error) {
			child, err := tierSandbox.Start(b.Context(),
				sandbox.Spec{Path: echo, Stdin: stdin, Stdout: stdout, Stderr: os.Stderr, Policy: &policy})
			return func() { child.Exit() }, err
		}})
	}
	return starters, tiers
}

// measureStartup returns the time from starting the server until its response to initialize.
func (s starter) measureStartup(b *testing.B) time.Duration {
	stdin, requests, inErr := os.Pipe()
	responses, stdout, outErr := os.Pipe()
	startTime := time.Now()
	wait, err := s.start(stdin, stdout)
	if err := errors.Join(inErr, outErr, err, stdin.Close(), stdout.Close()); err != nil {
		b.Fatalf("%s: %v", s.name, err)
	}
	newClient(b, channel.NewLineConn(responses, requests, 64<<10))
	elapsed := time.Since(startTime)
	requests.Close()
	wait()
	responses.Close()
	return elapsed
}

func BenchmarkSandboxStart(b *testing.B) {
	const (
		start = "Start to first initialize, ms"
		added = "Added to plain exec, ms"
	)
	table := measure.NewTable("Starting a server in the sandbox")
	starters, tiers := newStarters(b)
	measure.Interleave(20*measure.Rounds(), starters, func(s starter) { table.Add(start, s.name, toMilliseconds(s.measureStartup(b))) })
	for _, name := range append(tiers, bubblewrap) {
		table.Add(added, name, table.Value(start, name)-table.Value(start, plainExec))
	}
	for _, tier := range tiers {
		table.CheckValueAtMost(added, tier, 8)
		table.CheckRatioAtMost(start, tier, 1, bubblewrap)
	}
	table.Print()
}

func BenchmarkSandboxRunning(b *testing.B) {
	const (
		on, off         = "sandbox on", "sandbox off"
		serverCount     = 16
		memory          = "Private memory of a server's shim, MiB"
		roundTripMetric = "Round trip, µs"
		calls           = "Calls/s, 64 in flight"
	)
	table := measure.NewTable("A server in the sandbox")
	bridges := startSubjects(b, []subject{daemonConfig{name: on}.startSubject,
		daemonConfig{name: off, settings: "sandbox: {mode: off}"}.startSubject}, serverCount)
	measure.Interleave(2*measure.Rounds(), bridges, func(br *bridge) {
		shims := br.ListPIDs()[1:]
		if len(shims) != serverCount {
			b.Fatalf("%s: %d shims for %d servers", br.name, len(shims), serverCount)
		}
		table.Add(memory, br.name, br.SumMemory("Anonymous:", shims...)/serverCount)
		table.Add(roundTripMetric, br.name, br.clients[0].measureRoundTrip(smallCall))
		perSecond, _ := br.measureRate(smallCall, 1, 64)
		table.Add(calls, br.name, perSecond)
	})
	table.CheckValueAtMost(memory, on, 1)
	table.CheckRatioAtMost(roundTripMetric, on, 1.05, off)
	table.CheckRatioAtLeast(calls, on, 0.95, off)
	table.Print()
}
