package secrets

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

// escapeRandomly escapes text for a JSON string, and uses an optional escape with probability 1/odds.
func escapeRandomly(rng *rand.Rand, text string, odds int) (escaped string) {
	for _, char := range text {
		switch {
		case rng.IntN(odds) > 0:
			escaped += jsonStyle{}.escape(string(char))
		case char == '/':
			escaped += `\/`
		default:
			for _, unit := range utf16.AppendRune(nil, char) {
				escaped += fmt.Sprintf([]string{`\u%04x`, `\u%04X`}[rng.IntN(2)], unit)
			}
		}
	}
	return escaped
}

func TestFindInJSONMatchesAnyCombinationOfEscapes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, secret := range []string{"plain0123456789", "p/a\"s\\s <é>🔑\n!", `C:\users\u0041`} {
		r := newRedactorWith(secret)
		for range 2000 {
			odds := 1 + rng.IntN(30)
			generateNoise := func() string { return escapeRandomly(rng, "日"+generateText(rng, `\u/" z`, rng.IntN(20))+"本", odds) }
			before, escapedSecret := generateNoise(), escapeRandomly(rng, secret, odds)
			text := before + escapedSecret + generateNoise()
			if got := r.FindInJSON([]byte(text)); !slices.Equal(got, []Match{{len(before), len(before) + len(escapedSecret), "S"}}) {
				t.Fatalf("%s in %s: %v", escapedSecret, text, got)
			}
		}
	}
}

func TestEscapeAfterEscapedBackslashIsMatchedAtEveryOffset(t *testing.T) {
	r := newRedactorWith(`secret\A`)
	for offset := range 70 {
		if text := `\n` + strings.Repeat(" ", offset) + `secret\\\u0041`; len(r.FindInJSON([]byte(text))) != 1 {
			t.Errorf("missed %s", text)
		}
	}
}

func TestEscapesForOtherCharactersAllocateNothing(t *testing.T) {
	r, text := newRedactorWith("plain0123456789"), []byte(strings.Repeat(`\u003cp\u003e\n\"caf\u00e9\" \ud83d\udd11 C:\\users `, 50))
	if allocations := testing.AllocsPerRun(10, func() { r.FindInJSON(text) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzUnescape(f *testing.F) {
	f.Add(`a\ud83d\udd11\ud83d\u0041\udd11\\u0041\/\n`)
	f.Add(`\u00`)
	r := newRedactorWith("AAAAAAAA")
	f.Fuzz(func(t *testing.T, text string) {
		r.FindInJSON([]byte(text))
		var expected string
		if json.Unmarshal([]byte(`"`+text+`"`), &expected) == nil && strings.ToValidUTF8(text, "") == text {
			if got := unescapeJSON([]byte(text)); !bytes.Equal(got, []byte(expected)) {
				t.Fatalf("%s reads as %q, expected %q", text, got, expected)
			}
		}
	})
}

func BenchmarkFindInJSON(b *testing.B) {
	r := newRedactorWith("ghp_0123456789abcdefghijklmnopqrstuvwxyz")
	for name, chunk := range map[string]string{
		"code":    `if err != nil {\n\treturn fmt.Errorf(\"open %q\")\n}\n`,
		"unicode": `\u65e5\u672c\u8a9e`,
		"decoded": `a letter such \u0061s this `,
	} {
		text := []byte(strings.Repeat(chunk, 512<<10/len(chunk)))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				r.FindInJSON(text)
			}
		})
	}
}
