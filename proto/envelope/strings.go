package envelope

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// Strings make up nearly all of a large message, so they have two fast paths. Runs without escapes are
// skipped 8 bytes at a time. Where escapes are dense, a branch per escape would be mispredicted, so each
// block is run through a branchless state machine: a state is a shift count, and transitions[c] contains,
// at each state's shift, the next state for byte c.
const (
	stateText = 6 * iota
	stateEscape
	stateHex4
	stateHex3
	stateHex2
	stateHex1
	stateClosed // stateClosed and stateInvalid are terminal
	stateInvalid
)

const escapeBlockSize = 64

var transitions = buildTransitions()

func buildTransitions() (table [256]uint64) {
	for c := range table {
		text, escape := stateText, stateInvalid
		switch {
		case c == '"':
			text = stateClosed
		case c == '\\':
			text = stateEscape
		case c < ' ':
			text = stateInvalid
		}
		if strings.IndexByte(`"\/bfnrt`, byte(c)) >= 0 {
			escape = stateText
		} else if c == 'u' {
			escape = stateHex4
		}
		hex := stateInvalid<<stateHex4 | stateInvalid<<stateHex3 | stateInvalid<<stateHex2 | uint64(stateInvalid)<<stateHex1
		if strings.IndexByte("0123456789abcdefABCDEF", byte(c)) >= 0 {
			hex = stateHex3<<stateHex4 | stateHex2<<stateHex3 | stateHex1<<stateHex2 | stateText<<stateHex1
		}
		table[c] = uint64(text)<<stateText | uint64(escape)<<stateEscape | hex | stateClosed<<stateClosed | stateInvalid<<stateInvalid
	}
	return table
}

func skipString(b []byte, i int) int {
	i++
	state := uint64(stateText)
	for {
		if state == stateText {
			if i = skipUnescaped(b, i); i < len(b) && b[i] == '"' {
				return i + 1
			}
		}
		if len(b)-i < escapeBlockSize {
			break
		}
		next := runBlock((*[escapeBlockSize]byte)(b[i:]), state)
		if next >= stateClosed {
			break
		}
		state, i = next, i+escapeBlockSize
	}
	for ; i < len(b); i++ {
		switch state = transitions[b[i]] >> (state & 63) & 63; state {
		case stateClosed:
			return i + 1
		case stateInvalid:
			return ^i
		}
	}
	return ^i
}

func runBlock(block *[escapeBlockSize]byte, state uint64) uint64 {
	t := &transitions
	for i := 0; i <= escapeBlockSize-8; i += 8 {
		w := (*[8]byte)(block[i:])
		state = t[w[0]] >> (state & 63)
		state = t[w[1]] >> (state & 63)
		state = t[w[2]] >> (state & 63)
		state = t[w[3]] >> (state & 63)
		state = t[w[4]] >> (state & 63)
		state = t[w[5]] >> (state & 63)
		state = t[w[6]] >> (state & 63)
		state = t[w[7]] >> (state & 63)
	}
	return state & 63
}

// skipUnescaped advances to the first quote, backslash or control byte, or to within 8 bytes of the end.
func skipUnescaped(b []byte, i int) int {
	for len(b)-i >= 8 {
		if mask := maskSpecialBytes(b[i:]); mask != 0 {
			return i + bits.TrailingZeros64(mask)/8
		}
		for i += 8; len(b)-i >= 32; i += 32 {
			if w := (*[32]byte)(b[i:]); maskSpecialBytes(w[:])|maskSpecialBytes(w[8:])|maskSpecialBytes(w[16:])|maskSpecialBytes(w[24:]) != 0 {
				break
			}
		}
	}
	return i
}

// maskSpecialBytes returns a bit mask over b[:8]. Its lowest set bit is in the first quote, backslash or control byte.
func maskSpecialBytes(b []byte) uint64 {
	const ones = 0x0101010101010101
	w := binary.LittleEndian.Uint64(b)
	// Flipping bit 1 moves the quote (0x22) next to the control bytes, so one comparison finds both.
	return ((w ^ 2*ones - 0x21*ones) | (w ^ '\\'*ones - ones)) &^ w & (0x80 * ones)
}
