// Package secrets keeps credentials out of everything the daemon emits. It has
// a [Value] that cannot be printed, a [Ref] that identifies a stored secret, a
// [Resolver] that fetches it, and a [Redactor] that masks it in external output.
package secrets

import (
	"crypto/subtle"
	"fmt"
	"io"
)

const redactedText = "[redacted]"

// Value is a secret. Every formatter and encoder shows it as "[redacted]"; only
// Reveal returns the text. The zero Value is the empty secret.
type Value struct {
	_ [0]func() // forbids ==, which would compare pointers
	// fmt cannot call the methods of a Value in an unexported field, and prints
	// its fields instead. A *string prints as an address.
	text *string
}

// NewValue wraps text.
func NewValue(text string) Value {
	if text == "" {
		return Value{}
	}
	return Value{text: &text}
}

// Reveal returns the secret's text.
func (v Value) Reveal() string {
	if v.text == nil {
		return ""
	}
	return *v.text
}

// IsZero reports whether the secret is empty.
func (v Value) IsZero() bool { return v.text == nil }

// Equal compares in a time that depends only on the lengths.
func (v Value) Equal(other Value) bool {
	return subtle.ConstantTimeCompare([]byte(v.Reveal()), []byte(other.Reveal())) == 1
}

// String returns "[redacted]".
func (Value) String() string { return redactedText }

// Format prints "[redacted]" for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redactedText) }

// MarshalText returns "[redacted]" for JSON, YAML and XML encoders.
func (Value) MarshalText() ([]byte, error) { return []byte(redactedText), nil }

// UnmarshalText lets a decoder store a string directly in a Value.
func (v *Value) UnmarshalText(text []byte) error {
	*v = NewValue(string(text))
	return nil
}
