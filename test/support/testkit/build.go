package testkit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/executord/executord/test/support/assert"
)

// startDir and startEnv are read before any test changes its directory or environment.
var (
	startDir, _ = os.Getwd()
	startEnv    = os.Environ()
)

// Root returns the repository's root directory.
func Root(t testing.TB) string {
	t.Helper()
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod above %s", startDir)
	return ""
}

var builds sync.Map // output path to the func() error that builds it once

// Binary builds a main package of this module, such as "./cmd/executord", and returns the program's
// path. All binaries share one directory, which any user can read and which test processes reuse.
//
// Under `go test -race` the packages in ./cmd are built with -race too, except for a benchmark, and t fails
// if such a binary reports a data race. Call Binary before starting the process, so that the check runs
// after the cleanup that stops it.
func Binary(t testing.TB, pkg string) string {
	t.Helper()
	if _, isBenchmark := t.(*testing.B); isBenchmark || !raceEnabled {
		return BinaryWithoutRace(t, pkg)
	}
	dir, withRace := createCacheDir(t, "bin-race", Root(t)), strings.HasPrefix(pkg, "./cmd/")
	program := buildProgram(t, dir, pkg, withRace)
	if withRace {
		checkRacesAtCleanup(t, dir)
	}
	return program
}

// BinaryWithoutRace is Binary for a test that measures the program's memory, or sends it hundreds of
// megabytes. The race detector multiplies both the memory and the time.
func BinaryWithoutRace(t testing.TB, pkg string) string {
	t.Helper()
	return buildProgram(t, createCacheDir(t, "bin", Root(t)), pkg, false)
}

// buildProgram builds pkg into dir, once per test process, and returns the program's path.
func buildProgram(t testing.TB, dir, pkg string, withRace bool) string {
	t.Helper()
	root, program := Root(t), filepath.Join(dir, path.Base(pkg))
	build, _ := builds.LoadOrStore(program, sync.OnceValue(func() error {
		if withRace {
			return buildWithRace(root, program, pkg)
		}
		return runWithLock(program+".lock", root, nil, "go", "build", "-ldflags=-w", "-o", program, pkg)
	}))
	assert.NoError(t, build.(func() error)())
	return program
}

// Tool returns the path of a program on PATH or in .tools/bin, and fails the test if it is missing.
func Tool(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, filepath.Join(Root(t), ".tools", "bin", name)} {
		if toolPath, err := exec.LookPath(candidate); err == nil {
			return toolPath
		}
	}
	t.Fatalf("this suite needs %s: install it on PATH, or run .ci/install", name)
	return ""
}

func createCacheDir(t testing.TB, kind, key string) string {
	t.Helper()
	sum := sha256.Sum256([]byte(key))
	dir := filepath.Join("/tmp", fmt.Sprintf("executord-test-%d", os.Getuid()), fmt.Sprintf("%s-%x", kind, sum[:6]))
	assert.NoError(t, os.MkdirAll(dir, 0o755))
	return dir
}

// runWithLock runs argv in dir while holding the lock file lockPath, which excludes other test processes.
// The command gets the test's initial environment, then CGO_ENABLED=0, then env.
func runWithLock(lockPath, dir string, env []string, argv ...string) error {
	lock := flock.New(lockPath)
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.Env = dir, slices.Concat(startEnv, []string{"CGO_ENABLED=0"}, env)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv[:2], " "), err, output)
	}
	return nil
}
