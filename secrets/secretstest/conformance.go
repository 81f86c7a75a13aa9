// Package secretstest is the conformance suite for secret providers, built in or plugins.
package secretstest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/executord/executord/secrets"
)

// Store describes the store under test, which starts empty.
type Store struct {
	Provider secrets.Provider
	// Ref builds the reference to one key of one record. Both consist of letters,
	// digits and underscores. A store without records joins them into one name.
	Ref func(record, key string) secrets.Ref
	// Seed stores a record with a single key, bypassing Provider.
	Seed     func(t *testing.T, ref secrets.Ref, text string)
	ReadOnly bool
}

var edgeCaseValues = map[string]string{
	"plain":      "tok_4f9a8b7c6d5e",
	"short":      "x",
	"dollars":    `pa$$word $HOME ${HOME} \$`,
	"quotes":     "it's \"quoted\" `twice`",
	"backslash":  `C:\new\table\`,
	"comment":    "a #b#c=d",
	"blanks":     "  padded\t ",
	"unicode":    "pässwörd-密码-🔑",
	"json":       `{"access_token":"a<b>&c","expires":12345678901234567890}`,
	"multi_line": "-----BEGIN KEY-----\nMIIEvQIBADANBg\n-----END KEY-----\n",
	"crlf":       "first\r\nsecond",
	"large":      strings.Repeat("0123456789abcdef", 2048),
}

// Run checks that store.Provider satisfies the contract of [secrets.Provider].
func Run(t *testing.T, store Store) {
	t.Run("Get returns a stored value", store.testGetStoredValue)
	t.Run("Get returns a rotated value", store.testGetRotatedValue)
	t.Run("Get reports a missing secret", store.testGetMissingSecret)
	t.Run("Get fails on a cancelled context", store.testCancelledContext)
	if store.ReadOnly {
		t.Run("Put returns ErrReadOnly", store.testReadOnlyPut)
		return
	}
	t.Run("Put and Get round-trip", store.testRoundTrip)
	t.Run("concurrent Puts are all stored", store.testConcurrentPuts)
}

// newResolver wraps s.Provider in a Resolver, as the daemon does.
func (s Store) newResolver() *secrets.Resolver {
	return secrets.NewResolver(func(string) (secrets.Provider, error) { return s.Provider, nil })
}

func (s Store) assertValue(t *testing.T, ref secrets.Ref, expected string) {
	t.Helper()
	if got, err := s.newResolver().Get(t.Context(), ref); err != nil || got.Reveal() != expected {
		t.Errorf("Get(%s) = %.80q, %v; expected %.80q", ref, got.Reveal(), err, expected)
	}
}

func (s Store) putValue(t *testing.T, ref secrets.Ref, text string) {
	t.Helper()
	if err := s.newResolver().Put(t.Context(), ref, secrets.NewValue(text)); err != nil {
		t.Error(err)
	}
}

func (s Store) testGetStoredValue(t *testing.T) {
	for name, text := range edgeCaseValues {
		ref := s.Ref("stored_"+name, "token")
		s.Seed(t, ref, text)
		s.assertValue(t, ref, text)
	}
}

func (s Store) testGetRotatedValue(t *testing.T) {
	ref := s.Ref("rotated", "token")
	for _, text := range []string{"the old value", "the new value"} {
		s.Seed(t, ref, text)
		s.assertValue(t, ref, text)
	}
}

func (s Store) testGetMissingSecret(t *testing.T) {
	const siblingValue = "the neighbour's secret"
	s.Seed(t, s.Ref("present", "token"), siblingValue)
	for _, ref := range []secrets.Ref{s.Ref("absent", "token"), s.Ref("present", "absent")} {
		_, err := s.newResolver().Get(t.Context(), ref)
		if !errors.Is(err, secrets.ErrNotFound) || !strings.Contains(err.Error(), ref.String()) || strings.Contains(err.Error(), siblingValue) {
			t.Errorf("Get(%s): %v; expected ErrNotFound, with the reference and no value", ref, err)
		}
	}
}

func (s Store) testCancelledContext(t *testing.T) {
	ref := s.Ref("cancelled", "token")
	s.Seed(t, ref, "still readable")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Provider.Get(ctx, ref); !errors.Is(err, context.Canceled) {
		t.Errorf("Get with a cancelled context: %v", err)
	}
	s.assertValue(t, ref, "still readable")
}

func (s Store) testReadOnlyPut(t *testing.T) {
	ref := s.Ref("fixed", "token")
	s.Seed(t, ref, "the old value")
	err := s.newResolver().Put(t.Context(), ref, secrets.NewValue("the new value"))
	if !errors.Is(err, secrets.ErrReadOnly) || strings.Contains(err.Error(), "the new value") {
		t.Errorf("Put: %v; expected ErrReadOnly, and no value", err)
	}
	s.assertValue(t, ref, "the old value")
}

func (s Store) testRoundTrip(t *testing.T) {
	ref := s.Ref("written", "token")
	for _, text := range edgeCaseValues {
		s.putValue(t, ref, text)
		s.assertValue(t, ref, text)
	}
}

func (s Store) testConcurrentPuts(t *testing.T) {
	const writerCount = 8
	buildRef := func(i int) secrets.Ref { return s.Ref("shared", fmt.Sprint("key_", i)) }
	s.Seed(t, buildRef(writerCount), fmt.Sprint("value ", writerCount))
	var wg sync.WaitGroup
	for i := range writerCount {
		wg.Go(func() { s.putValue(t, buildRef(i), fmt.Sprint("value ", i)) })
	}
	wg.Wait()
	for i := range writerCount + 1 {
		s.assertValue(t, buildRef(i), fmt.Sprint("value ", i))
	}
}
