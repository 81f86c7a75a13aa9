package linematch

import (
	"bytes"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxNeedles is the number of separate scans beyond which one pass of the automaton is faster.
const maxNeedles = 12

// bytesByFrequency lists bytes by descending frequency in source code and prose. Unlisted bytes are rarer.
const bytesByFrequency = " e\ttrnaios,0lcdu/pf.m)(xg\"h1_b=:v2ySAT{}EwRk-IC*O46N3PDML8F5U;B[]V97G'&<>"

// needle is a literal that the prefilter finds by scanning for its anchor byte.
type needle struct {
	text         []byte
	fold         bool // ASCII letters match in either case
	anchor       byte
	anchorOffset int // of the anchor in text
}

// find returns the needle's first offset in text at or after start, or len(text).
func (n *needle) find(text []byte, start int) int {
	for offset := start + n.anchorOffset; offset < len(text); offset++ {
		i := bytes.IndexByte(text[offset:], n.anchor)
		if i < 0 {
			break
		}
		offset += i
		from := offset - n.anchorOffset
		if window := text[from:min(from+len(n.text), len(text))]; bytes.Equal(window, n.text) || n.fold && bytes.EqualFold(window, n.text) {
			return from
		}
	}
	return len(text)
}

// estimateCost estimates the cost of scanning for needles: false anchor hits, and candidate lines to match.
func estimateCost(needles []needle) (sum int) {
	for _, n := range needles {
		anchorFrequency := estimateFrequency(n.anchor)
		sum += anchorFrequency + anchorFrequency*32>>min(3*(len(n.text)-1), 16)
	}
	return sum
}

// estimateFrequency returns the approximate occurrences of b per 10,000 bytes.
func estimateFrequency(b byte) int {
	if rank := strings.IndexByte(bytesByFrequency, b); rank >= 0 {
		return 3000 / (rank + 2)
	}
	return 10
}

// selectNeedles returns needles of which every match of re contains one, or nil if scanning for them costs too much.
func selectNeedles(re *syntax.Regexp) []needle {
	const maxCost = 2500
	if needles := findRequiredNeedles(re); estimateCost(needles) < maxCost {
		return needles
	}
	return nil
}

func findRequiredNeedles(re *syntax.Regexp) (needles []needle) {
	switch re.Op {
	case syntax.OpLiteral:
		return selectLiteralNeedles(re.Rune, re.Flags&syntax.FoldCase != 0)
	case syntax.OpCapture, syntax.OpPlus:
		return findRequiredNeedles(re.Sub[0])
	case syntax.OpConcat:
		for _, part := range re.Sub {
			needles = selectCheaper(needles, findRequiredNeedles(part))
		}
	case syntax.OpAlternate:
		for _, alternative := range re.Sub {
			alternativeNeedles := findRequiredNeedles(alternative)
			needles = append(needles, alternativeNeedles...)
			if alternativeNeedles == nil || len(needles) > maxNeedles {
				return nil
			}
		}
	}
	return needles
}

func selectCheaper(a, b []needle) []needle {
	if a == nil || b != nil && estimateCost(b) < estimateCost(a) {
		return b
	}
	return a
}

// selectLiteralNeedles picks the cheapest substring of a literal that can be compared bytewise. That excludes U+FFFD,
// which also matches invalid bytes, and, if fold is true, letters with a non-ASCII case variant, such as k and s.
func selectLiteralNeedles(runes []rune, fold bool) (needles []needle) {
	isUnusable := func(r rune) bool {
		if fold {
			folded := unicode.SimpleFold(r)
			return folded != r && max(r, folded, unicode.SimpleFold(folded)) >= utf8.RuneSelf || r == utf8.RuneError
		}
		return r == utf8.RuneError
	}
	for segment := range bytes.FieldsFuncSeq([]byte(string(runes)), isUnusable) {
		for offset, b := range segment {
			anchors := []byte{b}
			if fold && b < utf8.RuneSelf {
				anchors = slices.Compact([]byte{byte(unicode.ToLower(rune(b))), byte(unicode.ToUpper(rune(b)))})
			}
			var alternative []needle
			for _, anchor := range anchors {
				alternative = append(alternative, needle{text: segment, fold: fold, anchor: anchor, anchorOffset: offset})
			}
			needles = selectCheaper(needles, alternative)
		}
	}
	return needles
}
