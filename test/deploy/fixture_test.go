//go:build deploy

// Package deploy tests the output of `make package` on its target systems. Run `make test-deploy`.
//
// The systemd and container tests run twice. On the host, they start this test binary in a temporary
// Debian root filesystem; there, they act as the control plane and operate the system.
package deploy

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/fakeclaude"
	"github.com/executord/executord/test/support/testkit"
)

func isInDebianRoot() bool { return os.Getenv("DEPLOY_TEST_INSIDE") != "" }

// tryScript runs a bash script with args as $1 onward, and returns its combined output.
func tryScript(t *testing.T, script string, args ...string) (string, error) {
	command := exec.CommandContext(t.Context(), "bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = 10 * time.Second
	output, err := command.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// runScript is tryScript for a script that must succeed.
func runScript(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := tryScript(t, script, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

func expectOutput(t *testing.T, expected, script string, args ...string) {
	t.Helper()
	if got := runScript(t, script, args...); got != expected {
		t.Fatalf("%s printed %q, expected %q", script, got, expected)
	}
}

func waitForOutput(t *testing.T, expected, script string, args ...string) {
	t.Helper()
	got := ""
	defer func() {
		if got != expected {
			t.Logf("it last printed %q", got)
		}
	}()
	testkit.WaitUntil(t, fmt.Sprintf("%s to print %q", script, expected), func() bool {
		got, _ = tryScript(t, script, args...)
		return got == expected
	})
}

func getDistDir(t *testing.T) string {
	dir := filepath.Join(testkit.Root(t), "dist")
	if _, err := os.Stat(filepath.Join(dir, "SHA256SUMS")); err != nil {
		t.Fatalf("run `make package` first: %v", err)
	}
	return dir
}

var rootBuildMu sync.Mutex

// ensureDebianRoot returns the Debian root filesystem, which is built once per version of make-root.sh.
func ensureDebianRoot(t *testing.T) string {
	if os.Geteuid() != 0 {
		t.Fatal("this suite needs root, to create namespaces and a cgroup")
	}
	buildScript, err := os.ReadFile("make-root.sh")
	assert.NoError(t, err)
	cache, err := os.UserCacheDir()
	assert.NoError(t, err)
	dir := filepath.Join(cache, "executord", fmt.Sprintf("deploy-%.4x", sha256.Sum256(buildScript)))
	rootBuildMu.Lock()
	defer rootBuildMu.Unlock()
	runScript(t, `./make-root.sh "$1"`, dir)
	return filepath.Join(dir, "root")
}

// runInDebianRoot runs script in a temporary copy of the Debian root. script must run /payload/tests on the test named $1.
func runInDebianRoot(t *testing.T, script string) {
	t.Parallel()
	testBinary, err := os.Executable()
	assert.NoError(t, err)
	spec, err := fakeclaude.SpecFile()
	assert.NoError(t, err)
	payload := t.TempDir()
	runScript(t, `cd "$1"; chmod 755 .; mkdir scratch; install "$2" tests; install "$3" notes; install "$4" fakeserver; install "$5" uv
		cp -R "$6/deploy" .; mkdir dist; cp -R "$7"/*"$8"* "$7/empty" dist; cp "$9" spec`,
		payload, testBinary, testkit.Binary(t, "./examples/notes"), testkit.Binary(t, "./test/support/fakeserver"), testkit.Tool(t, "uv"),
		testkit.Root(t), getDistDir(t), runtime.GOARCH, spec)
	output, err := tryScript(t, `exec ./run-in-root.sh "$1" "$2" "$3" bash -euc "$4" bash "$5"`,
		ensureDebianRoot(t), payload, testkit.NPM(t), script, t.Name())
	if err != nil || !strings.Contains(output, "--- PASS: "+t.Name()+" ") {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Log("\n" + output)
}
