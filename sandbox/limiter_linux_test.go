package sandbox_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// limitedSession is a Group with a workspace.
type limitedSession struct {
	*sandbox.Group
	fixture *fixture
	policy  *sandbox.Policy
}

// forEachMechanism runs test in every tier with measurement, and with cgroups if one is delegated.
func forEachMechanism(t *testing.T, limits sandbox.SessionLimits, test func(*testing.T, *fixture, *sandbox.Limiter)) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		for name, newLimiter := range map[string]func(string) *sandbox.Limiter{"cgroups": sandbox.NewLimiter, "measurement": sandbox.NewMeasuringLimiter} {
			t.Run(name, func(t *testing.T) {
				limiter := newLimiter(s.root)
				t.Cleanup(limiter.Close)
				if report := limiter.Report(); name == "cgroups" && report.Cgroup == "" {
					if hasDelegatedCgroup && hasDelegateAttribute {
						t.Fatalf("the delegated cgroup is not used: %s", report.Reason)
					}
					t.Skipf("make test-kernel covers this: %s", report.Reason)
				}
				assert.NoError(t, limiter.SetLimits(limits))
				scoped := *s
				scoped.t = t
				test(t, &scoped, limiter)
			})
		}
	})
}

var hasDelegateAttribute = func() bool {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	_, err := unix.Getxattr("/sys/fs/cgroup"+strings.TrimSpace(strings.TrimPrefix(string(membership), "0::")), "user.delegate", nil)
	return err == nil
}()

func (s *fixture) openSession(limiter *sandbox.Limiter, name string, options sandbox.GroupOptions) *limitedSession {
	session := &limitedSession{Group: limiter.NewGroup(options), fixture: s, policy: s.newPolicy(name + strings.ReplaceAll(s.t.Name(), "/", "-"))}
	s.t.Cleanup(session.Close)
	return session
}

func (s *limitedSession) newSpec(script string) sandbox.Spec {
	return sandbox.Spec{
		Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: s.policy.Private[0], Policy: s.policy, Group: s.Group,
	}
}

func (s *limitedSession) startScript(script string) *sandbox.Process {
	t := s.fixture.t
	t.Helper()
	child, err := s.fixture.sandbox.Start(t.Context(), s.newSpec(script))
	assert.NoError(t, err)
	t.Cleanup(func() { child.Kill(); testkit.Receive(t, child.Done()) })
	return child
}

func (s *limitedSession) runScript(script string) string {
	s.fixture.t.Helper()
	output, err := s.fixture.runProgram(s.newSpec(script))
	assert.NoError(s.fixture.t, err)
	return strings.TrimSpace(output)
}

func (s *limitedSession) waitForFile(name string) {
	testkit.WaitUntil(s.fixture.t, name+" exists", func() bool { return unix.Access(s.policy.Private[0]+"/"+name, unix.F_OK) == nil })
}

func (s *limitedSession) expectViolation(child *sandbox.Process, limit sandbox.Limit) {
	t := s.fixture.t
	t.Helper()
	testkit.Receive(t, child.Done())
	assert.Contains(t, child.Exit().String(), "after its session reached "+string(limit))
	violation, _ := s.LastViolation()
	assert.Equal(t, violation.Limit, limit)
}

func expectRunning(t *testing.T, children ...*sandbox.Process) {
	t.Helper()
	for i, child := range children {
		select {
		case <-child.Done():
			t.Errorf("child %d %v", i, child.Exit())
		default:
		}
	}
}

func buildSleepersScript(count int) string {
	return strings.Repeat("sleep 1000 & ", count) + ": >ready; wait"
}

func TestSessionProcessLimitCoversAllChildren(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Processes: 12}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own, other := s.openSession(limiter, "own", sandbox.GroupOptions{}), s.openSession(limiter, "other", sandbox.GroupOptions{})
		small, unrelated := own.startScript(buildSleepersScript(3)), other.startScript(buildSleepersScript(9))
		own.waitForFile("ready")
		other.waitForFile("ready")
		own.expectViolation(own.startScript(buildSleepersScript(9)), sandbox.LimitProcesses)
		assert.Equal(t, own.runScript("ls"), "ready")
		expectRunning(t, small, unrelated)
		_, count := other.LastViolation()
		assert.Equal(t, count, 0)
	})
}

func TestSessionMemoryLimitCoversAllChildren(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Memory: 48 << 20}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		// dd fills its buffer, and then blocks on the pipe.
		const script = "{ dd if=/dev/zero bs=%dM count=1 || kill $$; } | { head -c 1 >ready; sleep 1000; } & wait"
		own, other := s.openSession(limiter, "own", sandbox.GroupOptions{}), s.openSession(limiter, "other", sandbox.GroupOptions{})
		small, unrelated := own.startScript(fmt.Sprintf(script, 16)), other.startScript(fmt.Sprintf(script, 38))
		for _, session := range []*limitedSession{own, other} {
			testkit.WaitUntil(t, "the buffer is full", func() bool {
				data, _ := os.ReadFile(session.policy.Private[0] + "/ready")
				return len(data) == 1
			})
		}
		own.expectViolation(own.startScript(fmt.Sprintf(script, 38)), sandbox.LimitMemory)
		expectRunning(t, small, unrelated)
	})
}

func TestSessionDiskLimitKillsWriterAndKeepsFiles(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Disk: 1 << 20}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own := s.openSession(limiter, "own", sandbox.GroupOptions{})
		idle := own.startScript("echo kept >ready; sleep 1000")
		own.waitForFile("ready")
		writer := own.startScript("i=0; while [ $i -lt 100 ]; do head -c 400000 /dev/zero >>large; sleep 0.1; i=$((i+1)); done")
		own.expectViolation(writer, sandbox.LimitDisk)
		path := own.policy.Private[0] + "/new"
		assert.ErrorContains(t, own.AdmitWrite(path, 1), "limits.session.disk (1MiB)")
		assert.Equal(t, own.runScript("rm large && cat ready"), "kept")
		assert.NoError(t, own.AdmitWrite(path, 1))
		expectRunning(t, idle)
	})
}

func TestSessionCPULimit(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{CPU: 0.5}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own := s.openSession(limiter, "own", sandbox.GroupOptions{})
		if limiter.Report().Cgroup == "" {
			assert.Equal(t, own.runScript("nproc"), "1")
			return
		}
		_, path, _ := strings.Cut(own.runScript("cat /proc/self/cgroup"), "::")
		assert.Equal(t, string(assert.Must(os.ReadFile("/sys/fs/cgroup"+path+"/cpu.max"))), "50000 100000\n")
		assert.NoError(t, limiter.SetLimits(sandbox.SessionLimits{}))
		assert.Equal(t, string(assert.Must(os.ReadFile("/sys/fs/cgroup"+path+"/cpu.max"))), "max 100000\n")
		own.Close()
		assert.ErrorIs(t, unix.Access("/sys/fs/cgroup"+path, unix.F_OK), unix.ENOENT)
	})
}

func TestSessionDefaults(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own := s.openSession(limiter, "own", sandbox.GroupOptions{})
		ownScore := assert.Must(strconv.Atoi(strings.TrimSpace(string(assert.Must(os.ReadFile("/proc/self/oom_score_adj"))))))
		assert.Equal(t, own.runScript("cat /proc/self/oom_score_adj"), strconv.Itoa(min(1000, ownScore+500)))
		assert.Equal(t, own.runScript("nproc"), strconv.Itoa(runtime.NumCPU()))
		report := limiter.Report()
		if report.Limits.Processes < 256 || report.DiskReserve == 0 {
			t.Errorf("defaults: %v", report)
		}
		if report.Cgroup != "" {
			assert.Contains(t, own.runScript("cat /proc/self/cgroup"), "/daemon/session-")
			return
		}
		var rlimit unix.Rlimit
		assert.NoError(t, unix.Getrlimit(unix.RLIMIT_NPROC, &rlimit))
		if childLimit := assert.Must(strconv.ParseUint(strings.Fields(own.runScript("grep processes /proc/self/limits"))[3], 10, 64)); childLimit >= rlimit.Cur {
			t.Errorf("the child's RLIMIT_NPROC is %d, and the daemon's %d", childLimit, rlimit.Cur)
		}
	})
}

func TestSessionContainsChildWithOwnLimits(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Processes: 6}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		if limiter.Report().Cgroup == "" {
			t.Skip("a child's own limits need cgroups")
		}
		// Without HasChildLimits, as after a reload, the child is outside the session's cgroup and is measured.
		for _, isDeclared := range []bool{true, false} {
			own := s.openSession(limiter, fmt.Sprint(isDeclared), sandbox.GroupOptions{HasChildLimits: isDeclared})
			own.policy.Limits = sandbox.Limits{Memory: 64 << 20}
			own.expectViolation(own.startScript(buildSleepersScript(9)), sandbox.LimitProcesses)
		}
	})
}

func TestDiskLimitSparesChildThatWritesNoFile(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Disk: 1 << 20}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own := s.openSession(limiter, "own", sandbox.GroupOptions{})
		var stat unix.Statfs_t
		if assert.NoError(t, unix.Statfs(own.policy.Private[0], &stat)); stat.Type != unix.EXT4_SUPER_MAGIC {
			t.Skipf("this test needs ext4, not the file system type %#x", stat.Type)
		}
		server := own.startScript(": >ready; while :; do head -c 2000000 /dev/zero >/dev/null; sleep 0.1; done")
		own.waitForFile("ready")
		writer := own.startScript("for i in $(seq 100); do head -c 400000 /dev/zero >>large; sleep 0.1; done")
		select {
		case <-server.Done():
			t.Fatalf("the child that wrote no file %v", server.Exit())
		case <-writer.Done():
		}
		own.expectViolation(writer, sandbox.LimitDisk)
		expectRunning(t, server)
	})
}

func TestDiskLimitSparesBusyChildAfterWritersExit(t *testing.T) {
	forEachMechanism(t, sandbox.SessionLimits{Disk: 1 << 20}, func(t *testing.T, s *fixture, limiter *sandbox.Limiter) {
		own := s.openSession(limiter, "own", sandbox.GroupOptions{})
		server := own.startScript(": >ready; while :; do i=0; while [ $i -lt 10000 ]; do i=$((i+1)); done; sleep 0.05; done")
		own.waitForFile("ready")
		for i := range 5 {
			_, previousCount := own.LastViolation()
			_, _ = s.runProgram(own.newSpec(fmt.Sprint("head -c 1200000 /dev/zero >large", i))) // it may be killed
			testkit.WaitUntil(t, "the growth is measured", func() bool { _, count := own.LastViolation(); return count > previousCount })
		}
		assert.Equal(t, own.runScript("echo done"), "done")
		expectRunning(t, server)
	})
}
