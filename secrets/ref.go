package secrets

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"unicode"
)

// The schemes that need no plugin.
const (
	SchemeEnv    = "env"
	SchemeFile   = "file"
	SchemeDotenv = "dotenv"
)

const maxRefSize = 4096

// Ref identifies a stored secret: SCHEME:PATH, or SCHEME:PATH#KEY for one
// field of a larger record. It is safe to print.
type Ref struct{ Scheme, Path, Key string }

// ParseRef parses a reference. Its errors never quote text, since the usual
// mistake is to paste the secret itself.
func ParseRef(text string) (Ref, error) {
	scheme, path, _ := strings.Cut(text, ":")
	if !IsValidScheme(scheme) || path == "" || strings.HasPrefix(path, "//") ||
		len(text) > maxRefSize || strings.ContainsFunc(text, unicode.IsControl) {
		return Ref{}, errors.New("not a secret reference: " +
			"write env:NAME, file:PATH, dotenv:PATH#KEY, vault:PATH#KEY or aws:ID#KEY, not the secret itself")
	}
	if path[0] == ' ' {
		return Ref{}, errors.New("a secret reference has no space after its colon")
	}
	ref := Ref{Scheme: scheme, Path: path}
	if i := strings.LastIndexByte(path, '#'); i >= 0 && scheme != SchemeFile {
		ref.Path, ref.Key = path[:i], path[i+1:]
		if ref.Path == "" || ref.Key == "" {
			return Ref{}, errors.New("a secret reference needs a path before # and a key after it")
		}
	}
	switch {
	case scheme == SchemeEnv && strings.ContainsAny(path, "=#${} "):
		return Ref{}, errors.New("an env reference is the variable's name alone, as in env:GITHUB_TOKEN")
	case scheme == SchemeDotenv && (ref.Key == "" || strings.TrimLeft(ref.Key, dotenvKeyChars) != ""):
		return Ref{}, errors.New("a dotenv reference ends with the variable's name, as in dotenv:.env#GITHUB_TOKEN")
	}
	return ref, nil
}

// IsValidScheme reports whether name is a lowercase letter followed by at most 31
// lowercase letters, digits and hyphens.
func IsValidScheme(name string) bool {
	return name != "" && len(name) <= 32 && name[0] >= 'a' &&
		strings.TrimLeft(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// String returns the form that ParseRef accepts.
func (r Ref) String() string {
	if r.Key == "" {
		return r.Scheme + ":" + r.Path
	}
	return r.Scheme + ":" + r.Path + "#" + r.Key
}

// File returns the path of the local file that contains the secret, with "~/" expanded.
func (r Ref) File() (path string, ok bool) {
	if r.Scheme != SchemeFile && r.Scheme != SchemeDotenv {
		return "", false
	}
	if rest, hasPrefix := strings.CutPrefix(r.Path, "~/"); hasPrefix {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest), true
		}
	}
	return r.Path, true
}

// MarshalText implements encoding.TextMarshaler with String.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler with ParseRef.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRef(string(text))
	return err
}
