package secrets

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	maskPrefix = "[redacted:"
	// maxObservedMasks bounds the masks that ObserveMasks records.
	maxObservedMasks = 1024
)

var maskPattern = regexp.MustCompile(`\[redacted:([\w.-]{1,128})\]`)

// Mask returns the replacement text for the secret called name.
func Mask(name string) string { return maskPrefix + name + "]" }

// MaskedInputError rejects an input that contains a mask which the session has emitted. Using the
// input would store or send the mask in place of the secret.
type MaskedInputError struct{ Name string }

func (e *MaskedInputError) Error() string {
	return fmt.Sprintf("the call was not run: its input contains %s, a mask that replaced a secret in this session's output, "+
		"and would store or send the mask instead of the real value. Send the input without the mask. "+
		"To change a file that contains the secret, edit only the text around it; to copy or move it, use a command that does not spell it",
		Mask(e.Name))
}

// maskSet is the names of the masks that a session has emitted. Reads take no lock.
type maskSet struct {
	mu    sync.Mutex                      // serializes add
	names atomic.Pointer[map[string]bool] // nil while empty; the map is never modified

	onChange func(names []string) // may be nil
}

func (s *maskSet) load() map[string]bool {
	if names := s.names.Load(); names != nil {
		return *names
	}
	return nil
}

func (s *maskSet) add(name string) {
	if s.load()[name] {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	names := map[string]bool{name: true}
	maps.Copy(names, s.load())
	s.names.Store(&names)
	if s.onChange != nil {
		s.onChange(slices.Sorted(maps.Keys(names)))
	}
}

// EmitMask returns Mask(name), and records it for CheckInput.
func (r *Redactor) EmitMask(name string) string {
	r.session.emitted.add(name)
	return Mask(name)
}

// ObserveMasks records the masks in text, which another process emitted for the same session.
func (r *Redactor) ObserveMasks(text []byte) {
	for _, groups := range maskPattern.FindAllSubmatch(text, maxObservedMasks) {
		if len(r.session.emitted.load()) < maxObservedMasks {
			r.session.emitted.add(string(groups[1]))
		}
	}
}

// RestoreMasks records the names of the masks that an earlier run of the session emitted. onChange
// receives all the names before a new mask is emitted. Call it before any other use of r.
func (r *Redactor) RestoreMasks(names []string, onChange func(names []string)) {
	for _, name := range names {
		r.session.emitted.add(name)
	}
	r.session.emitted.onChange = onChange
}

// HasEmittedMasks reports whether CheckInput can fail.
func (r *Redactor) HasEmittedMasks() bool { return r != nil && r.session.emitted.names.Load() != nil }

// CheckInput returns a *MaskedInputError if input contains a mask that r, or a Redactor of the
// same session, has emitted. If there is no such mask, it does not read input.
func (r *Redactor) CheckInput(input []byte) error {
	if !r.HasEmittedMasks() {
		return nil
	}
	start := bytes.Index(input, []byte(maskPrefix))
	if start < 0 {
		return nil
	}
	for name := range r.session.emitted.load() {
		if bytes.Contains(input[start:], []byte(Mask(name))) {
			return &MaskedInputError{name}
		}
	}
	return nil
}

// CheckJSONInput is CheckInput for JSON text, in which any character of a mask may be escaped.
func (r *Redactor) CheckJSONInput(input []byte) error {
	if !r.HasEmittedMasks() {
		return nil
	}
	if bytes.Contains(input, []byte(`\u00`)) || bytes.Contains(input, []byte(maskPrefix)) {
		return r.CheckInput(unescapeJSON(input))
	}
	return nil
}
