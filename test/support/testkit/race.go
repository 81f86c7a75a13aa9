package testkit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/renameio/v2"
)

// raceOptionsSource is a C function that returns the race runtime's default options; %[1]s is the report
// directory. The options are linked into the binary because the suites start it with an explicit
// environment, which drops GORACE. Reports go to files because the suites often kill the process, which
// loses exit status 66. A sandboxed process that cannot write a file exits at its first race instead.
// Without atexit_sleep_ms=0, every successful exit takes one second.
const raceOptionsSource = `#include <unistd.h>

const char *testkit_race_options(void) {
	return access("%[1]s", W_OK) == 0 ? "atexit_sleep_ms=0 log_path=%[1]s/race" : "atexit_sleep_ms=0 halt_on_error=1";
}
`

func getReportDir(binDir string) string { return filepath.Join(binDir, "race-reports") }

// buildWithRace builds pkg with the race detector, as the file program. Each process of that program
// writes its reports to a file in the report directory beside it.
func buildWithRace(root, program, pkg string) error {
	binDir := filepath.Dir(program)
	reportDir := getReportDir(binDir)
	if err := os.MkdirAll(reportDir, 0o755); err != nil {
		return err
	}
	// Some tests run the program as another user.
	if err := os.Chmod(reportDir, os.ModeSticky|0o777); err != nil {
		return err
	}
	// The build cache is keyed by the linker's flags, so the file's name depends on its content.
	source := fmt.Appendf(nil, raceOptionsSource, reportDir)
	sourcePath := filepath.Join(binDir, fmt.Sprintf("race-options-%.4x.c", sha256.Sum256(source)))
	if err := renameio.WriteFile(sourcePath, source, 0o644); err != nil {
		return err
	}
	// The race runtime cannot map its shadow memory for a position-independent executable.
	linkerFlags := "-no-pie " + sourcePath + " -Wl,--defsym=__tsan_default_options=testkit_race_options"
	return runWithLock(program+".lock", root, []string{"CGO_ENABLED=1"},
		"go", "build", "-race", "-ldflags=-w -linkmode=external -extldflags '"+linkerFlags+"'", "-o", program, pkg)
}

var raceCheckedTests sync.Map // the names of the running tests that have a race check registered

// checkRacesAtCleanup fails t if a program in binDir writes a race report between now and the end of t.
// A report does not identify its test, so it fails every test that uses those programs at the time.
func checkRacesAtCleanup(t testing.TB, binDir string) {
	if _, isRegistered := raceCheckedTests.LoadOrStore(t.Name(), true); isRegistered {
		return
	}
	startTime := time.Now()
	t.Cleanup(func() {
		raceCheckedTests.Delete(t.Name())
		paths, _ := filepath.Glob(filepath.Join(getReportDir(binDir), "race.*")) // the pattern is valid
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.ModTime().After(startTime) {
				report, _ := os.ReadFile(path) // another user's report is unreadable, and still fails the test
				t.Errorf("a subprocess reported a data race while this test ran; see %s:\n%.6000s", path, report)
			}
		}
	})
}
