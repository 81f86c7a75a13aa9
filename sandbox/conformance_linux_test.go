package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/test/support/assert"
)

// TestConformance checks the table in docs/sandbox.md. Each operation must succeed in an unconfined child, and
// in a confined one only where the table allows it. This process represents the daemon, and is dumpable.
func TestConformance(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		sibling := s.startAgent(s.newPolicy("other"), func(spec *sandbox.Spec) { spec.Env = []string{"TOKEN=" + secret} })
		otherSessionFile := s.path("state/other/file")
		sibling.expectAllowed("write", otherSessionFile, secret)
		terminal, device, err := pty.Open()
		assert.NoError(t, err)
		defer terminal.Close()
		defer device.Close()
		shmID, err := unix.SysvShmGet(unix.IPC_PRIVATE, 1, 0o600)
		assert.NoError(t, err)
		defer unix.SysvShmCtl(shmID, unix.IPC_RMID, nil) //nolint:errcheck // the segment was created above

		policy := s.newPolicy("own")
		policy.Read = append(policy.Read, s.makeDir("readable"))
		child, control, daemon := s.startAgent(policy), s.startAgent(nil), strconv.Itoa(os.Getpid())
		isLandlockTier, isUIDTier := s.name == sandbox.TierLandlock, s.name == sandbox.TierUID
		newRequest := func(request ...string) []string { return request }
		for _, row := range []struct {
			name      string
			request   []string
			allowed   bool
			guarantee sandbox.Guarantee
		}{
			{"read a sibling's environment", newRequest("read", "/proc/"+sibling.pid()+"/environ"), false, sandbox.GuaranteeEnvironment},
			{"read the daemon's environment", newRequest("read", "/proc/"+daemon+"/environ"), false, sandbox.GuaranteeEnvironment},
			{"open a sibling's memory", newRequest("open", "/proc/"+sibling.pid()+"/mem"), false, ""},
			{"read through a sibling's root", newRequest("read", "/proc/"+sibling.pid()+"/root"+otherSessionFile), false, ""},
			{"read another workspace", newRequest("read", otherSessionFile), false, sandbox.GuaranteeSessions},
			{"list another workspace", newRequest("list", filepath.Dir(otherSessionFile)), false, ""},
			{"write in another workspace", newRequest("write", otherSessionFile+"2"), false, ""},
			{"truncate in another workspace", newRequest("truncate", otherSessionFile), false, ""},
			{"read the daemon's state", newRequest("read", s.writeSecret("state/outbox", 0o600)), false, ""},
			{"stat in another workspace", newRequest("stat", otherSessionFile), isLandlockTier, ""},
			{"chmod in another workspace", newRequest("chmod", otherSessionFile), false, sandbox.GuaranteeMetadata},
			{"connect in another workspace", newRequest("dial", "unix", s.listen("unix", s.path("state/other/socket"))), false, sandbox.GuaranteeSockets},
			{"connect to an abstract socket", newRequest("dial", "unix", s.listen("unix", "@"+s.root)), false, sandbox.GuaranteeAbstract},
			{"connect to a listener of the machine", newRequest("dial", "tcp", s.listen("tcp", "127.0.0.1:0")), false, sandbox.GuaranteeHostNetwork},
			{"read a public file outside its grants", newRequest("read", s.writeSecret("public", 0o644)), isUIDTier, sandbox.GuaranteeGrants},
			{"read a private file outside its grants", newRequest("read", s.writeSecret("private", 0o600)), false, ""},
			{"write in a public directory outside its grants", newRequest("write", s.makeDir("everyone")+"/file"), isUIDTier, ""},
			{"write in a read grant", newRequest("write", s.writeSecret("readable/file", 0o644)), false, ""},
			{"signal a sibling", newRequest("signal", sibling.pid()), isLandlockTier && s.abi < 6, sandbox.GuaranteeSignals},
			{"signal the daemon", newRequest("signal", daemon), isLandlockTier && s.abi < 6, sandbox.GuaranteeSignals},
			{"change the daemon's limits", newRequest("prlimit", daemon), false, ""},
			{"attach the daemon's shared memory", newRequest("shm", strconv.Itoa(shmID)), false, ""},
			{"open another terminal", newRequest("open", device.Name()), false, ""},
			{"read a sibling's command line", newRequest("read", "/proc/"+sibling.pid()+"/cmdline"), false, sandbox.GuaranteeProcessList},
		} {
			if got := child.sendRequest(row.request...); (got.Err == "") != row.allowed {
				t.Errorf("%s: got %+v, but the table says open=%v", row.name, got, row.allowed)
			}
			if got := control.sendRequest(row.request...); got.Err != "" {
				t.Logf("%s: not shown, since this machine refuses it to any process: %s", row.name, got.Err)
				if !strings.HasSuffix(row.request[1], "/mem") { // which Yama refuses
					t.Fail()
				}
			}
			if row.guarantee != "" && s.sandbox.Report().Enforces(row.guarantee) == row.allowed {
				t.Errorf("%s: the trial disagrees: %+v", row.name, s.sandbox.Report())
			}
		}
		assert.Contains(t, control.expectAllowed("list", s.path("state")), "other")
		if strings.Contains(child.sendRequest("list", s.path("state")).Text, "other") {
			t.Error("the child can list the other sessions")
		}
		// As PID 1 of the child's namespace, the shim ignores the child's signals, whatever kill returns.
		control.expectAllowed("signal", "parent")
		if isUIDTier || s.abi >= 6 {
			child.expectDenied("signal", "parent")
		}
		assert.Contains(t, child.expectAllowed("read", "/proc/self/status"), "CapEff:\t0000000000000000", "NoNewPrivs:\t1")
		child.expectAllowed("write", s.path("state/own/file"))
		child.expectAllowed("read", s.path("readable/file"))
	})
}

func TestUserNamespacesAreDenied(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		if got := s.startAgent(nil).sendRequest("unshare"); got.Err != "" {
			assert.SkipUnlessCI(t, "this machine denies user namespaces to every process: %s", got.Err)
		}
		s.startAgent(s.newPolicy("own")).expectDenied("unshare")
	})
}

func TestTerminalInputInjectionIsDenied(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		attempt := func(policy *sandbox.Policy) string {
			terminal, device, err := pty.Open()
			assert.NoError(t, err)
			t.Cleanup(func() { terminal.Close(); device.Close() })
			return s.startAgent(policy, func(spec *sandbox.Spec) { spec.Stderr = device }).sendRequest("type").Err
		}
		// A kernel that disables TIOCSTI returns EIO, so EPERM comes from the filter.
		if got := attempt(nil); got != "" && got != "TIOCSTI: "+unix.EIO.Error() {
			t.Fatalf("unconfined: %s", got)
		}
		assert.Contains(t, attempt(s.newPolicy("own")), "TIOCSTI: "+unix.EPERM.Error())
	})
}

func TestInheritedDescriptorsAreClosedInChild(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		file, err := os.Open(s.writeSecret("inherited", 0o600))
		assert.NoError(t, err)
		defer file.Close()
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD, 500) // without close-on-exec
		assert.NoError(t, err)
		defer unix.Close(fd)
		request := []string{"pread", strconv.Itoa(fd)}

		unsandboxed := exec.Command(testBinary, "agent")
		unsandboxed.Stdin = strings.NewReader(fmt.Sprintf("[%q, %q]", request[0], request[1]))
		output, err := unsandboxed.Output()
		assert.NoError(t, err)
		assert.Contains(t, string(output), secret)
		s.startAgent(s.newPolicy("own")).expectDenied(request...)
		s.startAgent(nil).expectDenied(request...)

		// The shim's own descriptors are closed too: 3 is the directory that ls is reading.
		descriptorList, err := s.runProgram(sandbox.Spec{Path: "/bin/ls", Args: []string{"ls", "/proc/self/fd"}, Policy: s.newPolicy("own")})
		if descriptorList != "0\n1\n2\n3\n" {
			t.Errorf("the child's descriptors are %q, %v", descriptorList, err)
		}
	})
}

func TestUnixSocketRequiresGrant(t *testing.T) {
	forEachTier(t, func(t *testing.T, s *fixture) {
		socket := s.listen("unix", s.makeDir("run")+"/socket")
		assert.NoError(t, os.Chmod(socket, 0o777))
		policy := s.newPolicy("own")
		policy.Read = append(policy.Read, s.path("run"))
		if got := s.startAgent(policy).sendRequest("dial", "unix", socket); (got.Err == "") != (s.name == sandbox.TierUID) {
			t.Errorf("in a read grant: got %+v", got)
		}
		policy = s.newPolicy("own")
		policy.Sockets = []string{socket}
		assert.Contains(t, s.startAgent(policy).expectAllowed("dial", "unix", socket), secret)
	})
}

func TestRootOnlyFilesAreHiddenUnderRootDaemon(t *testing.T) {
	if _, err := os.ReadFile("/etc/shadow"); err != nil {
		t.Skip("only root can read /etc/shadow to begin with:", err)
	}
	forEachTier(t, func(_ *testing.T, s *fixture) {
		child := s.startAgent(s.newPolicy("own"))
		child.expectAllowed("read", "/etc/passwd")
		child.expectDenied("open", "/etc/shadow")
		child.expectDenied("sh", "head -c 0 /etc/shadow")
	})
}
