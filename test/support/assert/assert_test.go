package assert_test

import (
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

// recorder stands in for a test, and records how it was stopped.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) stop(outcome string) {
	r.outcome = outcome
	runtime.Goexit()
}

func (r *recorder) Fatal(...any)          { r.stop("failed") }
func (r *recorder) Fatalf(string, ...any) { r.stop("failed") }
func (r *recorder) Skipf(string, ...any)  { r.stop("skipped") }

func expectOutcome(t *testing.T, expected string, assertion func(testing.TB)) {
	t.Helper()
	r := &recorder{TB: t, outcome: "passed"}
	var wg sync.WaitGroup
	wg.Go(func() { assertion(r) })
	wg.Wait()
	if r.outcome != expected {
		t.Errorf("the assertion %s, expected it to have %s", r.outcome, expected)
	}
}

func TestEachAssertionCanPassAndFail(t *testing.T) {
	wrapped := fmt.Errorf("read: %w", io.EOF)
	expectOutcome(t, "passed", func(t testing.TB) {
		assert.NoError(t, nil, nil)
		assert.ErrorIs(t, wrapped, io.EOF)
		assert.ErrorContains(t, wrapped, "read", "EOF")
		assert.Equal(t, []int{1}, []int{1})
		assert.Contains(t, []byte("ab"), "a", "b")
		assert.NotContains(t, "ab", "c")
	})
	expectOutcome(t, "failed", func(t testing.TB) { assert.NoError(t, nil, io.EOF) })
	expectOutcome(t, "failed", func(t testing.TB) { assert.ErrorIs(t, nil, io.EOF) })
	expectOutcome(t, "failed", func(t testing.TB) { assert.ErrorContains(t, nil) })
	expectOutcome(t, "failed", func(t testing.TB) { assert.ErrorContains(t, wrapped, "write") })
	expectOutcome(t, "failed", func(t testing.TB) { assert.Equal(t, []int{1}, []int{2}) })
	expectOutcome(t, "failed", func(t testing.TB) { assert.Contains(t, "ab", "a", "c") })
	expectOutcome(t, "failed", func(t testing.TB) { assert.NotContains(t, "ab", "c", "b") })
}

func TestSkipFailsInCI(t *testing.T) {
	skip := func(t testing.TB) { assert.SkipUnlessCI(t, "no sandbox") }
	t.Setenv("CI", "")
	expectOutcome(t, "skipped", skip)
	t.Setenv("CI", "true")
	expectOutcome(t, "failed", skip)
}
