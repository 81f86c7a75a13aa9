package secrets

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// FindInJSON is FindStrongInJSON that also finds r's weak secrets.
func (r *Redactor) FindInJSON(text []byte) []Match {
	if r == nil {
		return nil
	}
	return mergeMatches(append(r.FindStrongInJSON(text), r.loadWeak().findTokensInJSON(text)...))
}

// FindStrongInJSON is Find for JSON text, or for the contents of a JSON string. JSON allows \uXXXX for any
// character, so no list of encodings is complete. If text has an optional escape for a character of
// some secret, it is also searched in unescaped form.
func (r *Redactor) FindStrongInJSON(text []byte) []Match {
	if r == nil {
		return nil
	}
	m := r.loadStrong()
	matches := m.find(text)
	if len(m.patterns) > 0 && m.mayBeEscapedIn(text) {
		matches = append(matches, mapToEscapedOffsets(text, mergeMatches(m.find(unescapeJSON(text))))...)
	}
	return mergeMatches(matches)
}

// mayBeEscapedIn reports whether text has a \uXXXX or \/ that encodes a character of some pattern.
// An escaped backslash can cause a false positive, which costs only time.
func (m *matcher) mayBeEscapedIn(text []byte) bool {
	for offset := bytes.IndexByte(text, '\\'); 0 <= offset && offset < len(text); {
		if text[offset] != '\\' {
			offset = findOptionalEscape(text, offset)
			continue
		}
		char, size := readEscape(text[offset:])
		if (size > 2 || char == '/') && m.alphabet[min(char, utf8.RuneSelf)] {
			return true
		}
		if size <= 2 {
			size = 1 // it may be the second byte of an escaped backslash, followed by a real escape
		}
		offset += size
	}
	return false
}

// findOptionalEscape returns the first offset from offset on where `\u` or `\/` may start, or len(text).
// Other escapes are frequent in code and prose, so it scans 8-byte words and skips those escapes.
func findOptionalEscape(text []byte, offset int) int {
	for ; len(text)-offset > 4*wordSize; offset += 4 * wordSize {
		w := (*[4*wordSize + 1]byte)(text[offset:])
		if markOptionalEscapes(w[:])|markOptionalEscapes(w[8:])|markOptionalEscapes(w[16:])|markOptionalEscapes(w[24:]) != 0 {
			break
		}
	}
	for ; len(text)-offset > wordSize; offset += wordSize {
		if mask := markOptionalEscapes(text[offset:]); mask != 0 {
			return offset + bits.TrailingZeros64(mask)/8
		}
	}
	if next := bytes.IndexByte(text[offset:], '\\'); next >= 0 {
		return offset + next
	}
	return len(text)
}

// markOptionalEscapes sets a bit for each backslash in b[:8] whose next byte has the bits that 'u' and '/'
// share, which no other escape letter has. Only the lowest set bit is exact.
func markOptionalEscapes(b []byte) uint64 {
	const ones, commonBits = 0x0101010101010101, 0xff &^ ('u' ^ '/')
	w := (binary.LittleEndian.Uint64(b) ^ '\\'*ones) | (binary.LittleEndian.Uint64(b[1:])^'u'*ones)&(commonBits*ones)
	return (w - ones) &^ w & (0x80 * ones)
}

// readEscape decodes the escape at the start of text. A backslash that starts no valid escape is a literal.
func readEscape(text []byte) (char rune, size int) {
	const escapeLetters, decodedChars = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	if char, ok := readCodeUnit(text); ok {
		if !utf16.IsSurrogate(char) {
			return char, 6
		}
		lowSurrogate, _ := readCodeUnit(text[6:])
		if char = utf16.DecodeRune(char, lowSurrogate); char != utf8.RuneError {
			return char, 12
		}
		return char, 6
	}
	if len(text) > 1 {
		if i := strings.IndexByte(escapeLetters, text[1]); i >= 0 {
			return rune(decodedChars[i]), 2
		}
	}
	return '\\', 1
}

func readCodeUnit(text []byte) (unit rune, ok bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	var pair [2]byte
	_, err := hex.Decode(pair[:], text[2:6])
	return rune(pair[0])<<8 | rune(pair[1]), err == nil
}

func unescapeJSON(text []byte) []byte {
	unescaped := make([]byte, 0, len(text))
	for {
		offset := bytes.IndexByte(text, '\\')
		if offset < 0 {
			return append(unescaped, text...)
		}
		char, size := readEscape(text[offset:])
		unescaped, text = utf8.AppendRune(append(unescaped, text[:offset]...), char), text[offset+size:]
	}
}

// mapToEscapedOffsets converts sorted matches in unescapeJSON(text) to matches in text.
func mapToEscapedOffsets(text []byte, matches []Match) []Match {
	offset, unescapedOffset := 0, 0
	advanceTo := func(target int) int {
		for unescapedOffset < target {
			size, unescapedSize := 1, 1
			if text[offset] == '\\' {
				var char rune
				char, size = readEscape(text[offset:])
				unescapedSize = utf8.RuneLen(char)
			}
			offset, unescapedOffset = offset+size, unescapedOffset+unescapedSize
		}
		return offset
	}
	for i, match := range matches {
		matches[i].Start, matches[i].End = advanceTo(match.Start), advanceTo(match.End)
	}
	return matches
}
