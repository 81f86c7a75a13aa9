package tools

import "unicode/utf8"

// noticeReserve is the part of a result's limit that is reserved for notices about omitted content.
const noticeReserve = 1 << 10

// measureRune returns the maximum size of r in a JSON string.
func measureRune(r rune) int {
	switch {
	case r == '"' || r == '\\' || r == '\n' || r == '\r' || r == '\t':
		return 2
	case r < ' ' || r == '<' || r == '>' || r == '&' || r == '\u2028' || r == '\u2029':
		return len(`\u0000`)
	}
	return utf8.RuneLen(r)
}

func measureJSON(s string) (size int) {
	for _, r := range s {
		size += measureRune(r)
	}
	return size
}

// fitPrefix returns the longest prefix of s whose JSON-encoded size is at most budget.
func fitPrefix(s string, budget int) string {
	for i, r := range s {
		budget -= measureRune(r)
		if budget < 0 {
			return s[:i]
		}
	}
	return s
}

// fitSuffix returns the longest suffix of s whose JSON-encoded size is at most budget.
func fitSuffix(s string, budget int) string {
	for end := len(s); end > 0; {
		r, width := utf8.DecodeLastRuneInString(s[:end])
		budget -= measureRune(r)
		if budget < 0 {
			return s[end:]
		}
		end -= width
	}
	return s
}

// truncateText limits the JSON-encoded size of s to budget, and appends a marker if it removed anything.
func truncateText(s string, budget int) string {
	const marker = "[truncated]"
	if len(fitPrefix(s, budget)) == len(s) {
		return s
	}
	return fitPrefix(s, budget-len(marker)) + marker
}
