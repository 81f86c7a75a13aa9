// Package assert holds the assertions of every test. A failed assertion stops the test with t.Fatal.
// It imports no package of this module, so any package's tests can use it.
package assert

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

// Must returns value, and panics if err is not nil. It wraps a call that returns both.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NoError fails the test if any of errs is not nil.
func NoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// ErrorIs fails the test unless err wraps expected.
func ErrorIs(t testing.TB, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got error %v, expected %v", err, expected)
	}
}

// ErrorContains fails the test unless err is not nil and its message contains every substring.
func ErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, expected one that contains %q", substrings)
		return
	}
	Contains(t, err.Error(), substrings...)
}

// Equal fails the test unless actual and expected are deeply equal. The optional label names the value.
func Equal[T any](t testing.TB, actual, expected T, label ...string) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Fatalf("%s\n     got %.3000s\nexpected %.3000s", strings.Join(label, " "), fmt.Sprintf("%+v", actual), fmt.Sprintf("%+v", expected))
	}
}

// Contains fails the test unless text contains every substring.
func Contains[T ~string | ~[]byte](t testing.TB, text T, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(string(text), substring) {
			t.Fatalf("%q is missing from:\n%.6000s", substring, string(text))
		}
	}
}

// NotContains fails the test if text contains any substring.
func NotContains[T ~string | ~[]byte](t testing.TB, text T, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if strings.Contains(string(text), substring) {
			t.Fatalf("%q is present in:\n%.6000s", substring, string(text))
		}
	}
}

// SkipUnlessCI skips a test whose prerequisite this machine lacks. With the variable CI set, it fails
// the test instead, so that CI cannot pass without running it.
func SkipUnlessCI(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI is set, so this test must not be skipped: "+format, args...)
	}
	t.Skipf(format, args...)
}
