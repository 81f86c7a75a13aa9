package sandbox_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestChildReceivesExactArgsEnvAndDir(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		policy := s.newPolicy("own")
		for expected, spec := range map[string]sandbox.Spec{
			"":                                   {Path: "/usr/bin/env"},
			"A=1\nB=two words\n":                 {Path: "/usr/bin/env", Env: []string{"A=1", "B=two words"}},
			policy.Private[0] + "\n":             {Path: "/bin/pwd", Args: []string{"pwd"}, Dir: policy.Private[0]},
			"[][é $x]":                           {Path: "/usr/bin/printf", Args: []string{"printf", "[%s]", "", "é $x"}},
			"SigBlk:\t" + emptySignalMask + "\n": {Path: "/bin/grep", Args: []string{"grep", "SigBlk", "/proc/self/status"}},
			"SigIgn:\t" + emptySignalMask + "\n": {Path: "/bin/grep", Args: []string{"grep", "SigIgn", "/proc/self/status"}},
		} {
			spec.Policy = policy
			if got, err := s.runProgram(spec); got != expected || err != nil {
				t.Errorf("%s printed %q, %v; expected %q", spec.Path, got, err, expected)
			}
		}
	})
}

const emptySignalMask = "0000000000000000"

func TestStartErrorIncludesCause(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		policy := s.newPolicy("own")
		policy.Read = append(policy.Read, s.makeDir("bin"))
		for expected, spec := range map[string]sandbox.Spec{
			"no such file":         {Path: s.path("bin/missing")},
			"chmod +x":             {Path: s.writeFile("bin/plain", "#!/bin/sh\n", 0o644)},
			"it is a directory":    {Path: s.path("bin")},
			"starts with #!":       {Path: s.writeFile("bin/text", "echo\n", 0o755)},
			"carriage return":      {Path: s.writeFile("bin/crlf", "#!/bin/sh\r\n", 0o755)},
			`"/no/such" does not`:  {Path: s.writeFile("bin/orphan", "#!/no/such\n", 0o755)},
			"128 KiB":              {Path: "/bin/true", Env: []string{"A=" + strings.Repeat("x", 128<<10)}},
			"NUL byte":             {Path: "/bin/true", Args: []string{"a\x00b"}},
			"working directory /n": {Path: "/bin/true", Dir: "/no/such"},
		} {
			spec.Policy = policy
			_, err := s.runProgram(spec)
			assert.ErrorContains(t, err, expected)
			if expected == "no such file" && !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%v does not wrap the errno", err)
			}
		}
		if s.name != sandbox.TierUID {
			_, err := s.runProgram(sandbox.Spec{Path: s.writeFile("elsewhere/tool", "#!/bin/sh\n", 0o755), Policy: policy})
			assert.ErrorContains(t, err, "add it to sandbox.read")
		}
		cancelledCtx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.sandbox.Start(cancelledCtx, sandbox.Spec{Path: "/bin/true", Policy: policy}); !errors.Is(err, context.Canceled) {
			t.Errorf("with a context that has ended: %v", err)
		}
	})
}

func computeDigest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestDigestIsVerifiedOnExecutedFile(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		native, err := os.ReadFile("/bin/sh")
		assert.NoError(t, err)
		const good, bad = "#!/bin/sh\necho good\n", "#!/bin/sh\necho bad\n"
		policy := s.newPolicy("own")
		policy.Read = append(policy.Read, s.makeDir("bin"))
		// Options.Hidden is called between the hashing and the exec, so the test modifies the file there.
		var tamper func()
		s.sandbox = s.newSandbox(t.Context(), func() []string { tamper(); return s.hidden }, nil)
		for _, content := range []string{good, string(native)} {
			run := func(sum string, beforeExec func()) (string, error) {
				tamper = beforeExec
				return s.runProgram(sandbox.Spec{Path: s.writeFile("bin/server", content, 0o755), Args: []string{"sh", "-c", "echo good"}, SHA256: sum, Policy: policy})
			}
			swap := func() { assert.NoError(t, os.Rename(s.writeFile("bin/next", bad, 0o755), s.path("bin/server"))) }
			if got, err := run(strings.ToUpper(computeDigest(content)), func() {}); got != "good\n" {
				t.Errorf("with the right digest: %q, %v", got, err)
			}
			if _, err := run(computeDigest(bad), func() {}); !errors.Is(err, sandbox.ErrChecksum) {
				t.Errorf("with a wrong digest: %v", err)
			}
			if got, err := run("", swap); got != "bad\n" {
				t.Errorf("without a digest the swap should work: %q, %v", got, err)
			}
			if got, err := run(computeDigest(content), swap); got != "good\n" && err == nil {
				t.Errorf("after a swap: %q", got)
			}
			if got, err := run(computeDigest(content), func() { s.writeFile("bin/server", bad, 0o755) }); err == nil {
				t.Errorf("after a write in place: %q", got)
			}
		}
	})
}

// hasDelegatedCgroup reports whether this process started alone in a writable cgroup v2 with the needed controllers.
var hasDelegatedCgroup = func() bool {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	dir := "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(string(membership), "0::"))
	procs, _ := os.ReadFile(dir + "/cgroup.procs")
	controllers, _ := os.ReadFile(dir + "/cgroup.controllers")
	return string(procs) == fmt.Sprintln(os.Getpid()) && strings.Contains(string(controllers), "memory") &&
		strings.Contains(string(controllers), "pids") && unix.Access(dir, unix.W_OK) == nil
}()

func TestLimits(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		runWithLimits := func(limits sandbox.Limits, script string) (sandbox.Exit, error) {
			policy := s.newPolicy("own")
			policy.Limits = limits
			child, err := s.sandbox.Start(t.Context(), sandbox.Spec{
				Path: "/bin/sh", Args: []string{"sh", "-c", ": > ran; " + script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: policy.Private[0], Policy: policy,
			})
			if err != nil {
				return sandbox.Exit{}, err
			}
			testkit.Receive(t, child.Done())
			return child.Exit(), nil
		}
		for _, c := range []struct {
			script                string
			lowLimits, highLimits sandbox.Limits
		}{
			{"for i in 1 2 3 4 5 6 7 8; do sleep 1000 & done", sandbox.Limits{Processes: 4}, sandbox.Limits{Processes: 32}},
			{"dd if=/dev/zero of=/dev/null bs=32M count=1", sandbox.Limits{Memory: 16 << 20}, sandbox.Limits{Memory: 128 << 20}},
		} {
			assert.NoError(t, os.RemoveAll(s.path("state/own/ran")))
			exit, err := runWithLimits(c.lowLimits, c.script)
			if errors.Is(err, sandbox.ErrUnenforceable) && !hasDelegatedCgroup {
				if _, err := os.Stat(s.path("state/own/ran")); err == nil {
					t.Errorf("the child ran without its %+v", c.lowLimits)
				}
				assert.ErrorContains(t, err, "Delegate=yes")
				t.Logf("only the refusal was tested: %v", err)
				continue
			}
			if err != nil || exit.Code == 0 || exit.OutOfMemory != (c.lowLimits.Memory != 0) {
				t.Errorf("under %+v: %v, %v", c.lowLimits, exit, err)
			}
			if exit, err := runWithLimits(c.highLimits, c.script); err != nil || exit != (sandbox.Exit{}) {
				t.Errorf("under %+v: %v, %v", c.highLimits, exit, err)
			}
		}
	})
}

func TestConcurrentStarts(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		const children = 16
		var starts sync.WaitGroup
		policy := s.newPolicy("own")
		for i := range children {
			starts.Go(func() {
				child, err := s.sandbox.Start(t.Context(), sandbox.Spec{Path: "/bin/sh", Args: []string{"sh", "-c", fmt.Sprint("exit ", i)}, Policy: policy})
				if err != nil || child.Exit().Code != i {
					t.Errorf("child %d: %v", i, err)
				}
			})
		}
		starts.Wait()
	})
}

func TestReportListsRejectionsWhenNoTierIsUsable(t *testing.T) {
	report := tierVariant{sandbox.TierLandlock, 0}.newSandbox(t.Context(), nil, nil).Report()
	assert.Contains(t, fmt.Sprint(report.Rejected), "no Landlock")
	if report.Isolates() || report.Tier != sandbox.TierNone {
		t.Errorf("got %+v", report)
	}
	_, err := sandbox.New(t.Context(), sandbox.Options{Tiers: []sandbox.Tier{"jail"}})
	assert.ErrorContains(t, err, `unknown sandbox tier "jail"`)
}
