package document

import (
	"encoding/hex"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The readers in this file accept an absent or null node, for which they return
// the zero value. They record a problem for a value of the wrong type.

func (d *Document) checkKind(n *Node, kind Kind, fix string) bool {
	if n == nil || n.Kind == Null {
		return false
	}
	if n.Kind != kind {
		d.Fail(n, "must be %s, but is %s; %s", kind, n.Kind, fix)
	}
	return n.Kind == kind
}

// Map returns the members of a map whose keys the user chooses.
func (d *Document) Map(n *Node) []*Node {
	if !d.checkKind(n, Map, "write it as {name: value}") {
		return nil
	}
	return n.Items
}

// CheckObject records a problem for each key of n that is not in allowedKeys, and reports whether n is a map.
func (d *Document) CheckObject(n *Node, allowedKeys ...string) bool {
	for _, member := range d.Map(n) {
		if slices.Contains(allowedKeys, member.Key) {
			continue
		}
		if suggestion := SuggestKey(member.Key, allowedKeys); suggestion != "" {
			d.Fail(member, "unknown key; did you mean %s?", suggestion)
		} else {
			d.Fail(member, "unknown key; remove it, or use one of %s", strings.Join(allowedKeys, ", "))
		}
	}
	return n.Is(Map)
}

// ForbidKeys records message as a problem at each member of n that is in keys.
func (d *Document) ForbidKeys(n *Node, message string, keys ...string) {
	for _, key := range keys {
		if member := n.Get(key); member != nil {
			d.Fail(member, "%s", message)
		}
	}
}

// List returns the elements of a list.
func (d *Document) List(n *Node) []*Node {
	if !d.checkKind(n, List, "write it as [first, second]") {
		return nil
	}
	return n.Items
}

// String returns a scalar as it was written, so 8080 and true need no quotes.
func (d *Document) String(n *Node) string {
	switch {
	case n == nil:
	case n.Kind == Null && n.Text == "~":
		return n.Text // YAML parses ~ as null, but it means the home directory
	case n.Kind == Null:
		d.Fail(n, `has no value; give one, or write "" for empty text`)
	case n.Kind >= List:
		d.Fail(n, "must be text, but is %s; write one value, in quotes", n.Kind)
	case strings.Contains(n.Text, "\x00"):
		d.Fail(n, "contains a NUL character; remove it")
	default:
		return n.Text
	}
	return ""
}

// RequireString returns the text of a member that must be present and not blank.
func (d *Document) RequireString(n *Node, key string) string {
	member := n.Get(key)
	if member == nil || member.Kind == String && strings.TrimSpace(member.Text) == "" {
		d.Fail(n, "has no %s; add one", key)
		return ""
	}
	return d.String(member)
}

// Strings returns a list of scalars. It is nil only if the list is absent.
func (d *Document) Strings(n *Node) []string {
	if n == nil {
		return nil
	}
	texts := []string{}
	for _, item := range d.List(n) {
		texts = append(texts, d.String(item))
	}
	return texts
}

// Bool returns a boolean, or defaultValue if n is absent.
func (d *Document) Bool(n *Node, defaultValue bool) bool {
	if n == nil {
		return defaultValue
	}
	switch strings.ToLower(n.Text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	d.Fail(n, "is not a boolean; write true or false")
	return defaultValue
}

// PositiveInt returns an integer of at least 1, or defaultValue if n is absent.
func (d *Document) PositiveInt(n *Node, defaultValue int) int {
	if n == nil {
		return defaultValue
	}
	number, err := strconv.ParseFloat(n.Text, 64)
	if err != nil || number < 1 || number > math.MaxInt32 || number != math.Trunc(number) {
		d.Fail(n, "is not a positive integer; write a whole number from 1 to %d", math.MaxInt32)
		return defaultValue
	}
	return int(number)
}

// ReadEnum returns one of choices, or "" if n is absent or is none of them.
func ReadEnum[T ~string](d *Document, n *Node, choices ...T) T {
	if n == nil {
		return ""
	}
	if slices.Contains(choices, T(n.Text)) {
		return T(n.Text)
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	d.Fail(n, "is not a known value; use one of %s", strings.Join(names, ", "))
	return ""
}

// SHA256 returns a checksum in lower-case hex, without any sha256: prefix.
func (d *Document) SHA256(n *Node) string {
	if n == nil {
		return ""
	}
	sum := strings.TrimPrefix(strings.ToLower(n.Text), "sha256:")
	if raw, err := hex.DecodeString(sum); err != nil || len(raw) != 32 {
		d.Fail(n, "is not a SHA-256 checksum; write the 64 hex digits that sha256sum prints")
	}
	return sum
}

// URL checks that text, read from n, is an HTTP URL. It returns nil if not.
func (d *Document) URL(n *Node, text string) *url.URL {
	const maxLength = 2048
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http" || len(text) > maxLength {
		d.Fail(n, "is not a usable URL; write https://host/path, in at most %d characters", maxLength)
		return nil
	}
	return parsed
}

// Variables returns the members of a map whose keys name environment variables.
func (d *Document) Variables(n *Node) []*Node {
	return d.filterValidNames(n, "variable", func(r rune) bool { return r <= ' ' || r == 0x7f || r == '=' })
}

// Headers returns the members of a map whose keys name HTTP headers.
func (d *Document) Headers(n *Node) []*Node {
	return d.filterValidNames(n, "header", func(r rune) bool { return r <= ' ' || r >= 0x7f || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) })
}

func (d *Document) filterValidNames(n *Node, nameKind string, isInvalid func(rune) bool) []*Node {
	var members []*Node
	for _, member := range d.Map(n) {
		if member.Key == "" || strings.ContainsFunc(member.Key, isInvalid) {
			d.Fail(member, "is not a %s name; write NAME: value, with a space after the colon", nameKind)
			continue
		}
		members = append(members, member)
	}
	return members
}

// SuggestKey returns the candidate of which key is most likely a misspelling, or "".
func SuggestKey(key string, candidates []string) string {
	best, minDistance := "", min(3, len(key)/2+1)
	for _, candidate := range candidates {
		if len(key) >= len(candidate)+minDistance {
			continue
		}
		if edits := computeEditDistance(strings.ToLower(key), strings.ToLower(candidate)); edits < minDistance {
			best, minDistance = candidate, edits
		}
	}
	return best
}

// computeEditDistance returns the Levenshtein distance between a and b.
func computeEditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
