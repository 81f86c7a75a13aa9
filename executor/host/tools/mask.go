package tools

import (
	"encoding/json"
	"io"
	"sort"
	"strings"

	"github.com/executord/executord/secrets"
)

// secretMargin is how many bytes before and after a file range are also scanned, so that a secret that
// crosses the range's boundary, such as a multi-line key, is still masked.
const secretMargin = 16 << 10

// sanitizeText masks the session's secrets in raw and converts it to valid UTF-8.
func (s *Set) sanitizeText(raw []byte) string { return s.scanSecrets(raw).maskRange(0, len(raw)) }

// checkMasks rejects an input that contains a mask which the session has emitted.
func (s *Set) checkMasks(input Input) error {
	if !s.spawner.Redactor.HasEmittedMasks() {
		return nil
	}
	encoded, err := json.Marshal(input)
	if err != nil {
		return err
	}
	return s.spawner.Redactor.CheckJSONInput(encoded)
}

// scannedText is text and the secret matches in it, which may extend past either end.
type scannedText struct {
	text     []byte
	matches  []secrets.Match
	redactor *secrets.Redactor
}

func (s *Set) scanSecrets(text []byte) scannedText {
	return scannedText{text, s.spawner.Redactor.Find(text), s.spawner.Redactor}
}

// scanSecretsAt is scanSecrets for text that was read from file at offset.
func (s *Set) scanSecretsAt(file io.ReaderAt, offset int64, text []byte) scannedText {
	leadingBytes := int(min(offset, secretMargin))
	window := make([]byte, leadingBytes+len(text)+secretMargin)
	// If the file changed or a read fails, only the margins are affected: text is scanned as it was read.
	_, _ = file.ReadAt(window[:leadingBytes], offset-int64(leadingBytes))
	copy(window[leadingBytes:], text)
	trailingBytes, _ := file.ReadAt(window[leadingBytes+len(text):], offset+int64(len(text)))
	matches := s.spawner.Redactor.Find(window[:leadingBytes+len(text)+trailingBytes])
	for i := range matches {
		matches[i].Start -= leadingBytes
		matches[i].End -= leadingBytes
	}
	return scannedText{text, matches, s.spawner.Redactor}
}

// maskRange returns text[from:to] as valid UTF-8, with a mask for each secret that overlaps the range.
func (s scannedText) maskRange(from, to int) string {
	var out strings.Builder
	firstIndex := sort.Search(len(s.matches), func(i int) bool { return s.matches[i].End > from })
	for _, match := range s.matches[firstIndex:] {
		if match.Start >= to || from == to {
			break
		}
		out.Write(s.text[from:max(from, match.Start)])
		out.WriteString(s.redactor.EmitMask(match.Name))
		from = min(match.End, to)
		if match.End > to && s.text[to-1] == '\n' {
			out.WriteByte('\n')
		}
	}
	out.Write(s.text[from:to])
	return strings.ToValidUTF8(out.String(), "\uFFFD")
}
