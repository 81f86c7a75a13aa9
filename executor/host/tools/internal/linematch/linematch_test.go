package linematch

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// assertMatchesRegexp compares a Matcher with package regexp, applied to one line at a time.
func assertMatchesRegexp(t *testing.T, expression string, texts ...string) {
	pattern, err := Compile(expression)
	if err != nil {
		return
	}
	compiledRegexp, matcher := regexp.MustCompile(expression), pattern.NewMatcher()
	for _, text := range texts {
		var got, expected []int
		offset := 0
		for line := range strings.Lines(text) {
			if compiledRegexp.MatchString(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) {
				expected = append(expected, offset)
			}
			offset += len(line)
		}
		for start := range matcher.Lines([]byte(text)) {
			got = append(got, start)
		}
		if !slices.Equal(got, expected) {
			t.Fatalf("%q in %.300q: lines at %v, expected %v", expression, text, got, expected)
		}
	}
}

func joinRandomParts(random *rand.Rand, limit int, parts ...string) (s string) {
	for range random.IntN(limit) + 1 {
		s += parts[random.IntN(len(parts))]
	}
	return s
}

func TestResultsEqualRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		expression := joinRandomParts(random, 7, "a", "b", "Q", "k", "s", "ab", "é", "É", "\uFFFD", " ", ".", "*", "+", "?", "|", "^", "$",
			"(", ")", "(a|Qb)", "{2}", "[ab]", "[^a]", `\b`, `\B`, `\w`, `\s`, `\n`, `\r`, `\z`, `\A`, "(?i)", "(?m)", "(?s)")
		text := func() string {
			return joinRandomParts(random, 30, "a", "b", "A", "Q", "q", "k", "K", "\u212a", "S", "ſ", "é", "É",
				"\xff", "\xc3", " ", "\n", "\n", "\r\n", "ab")
		}
		assertMatchesRegexp(t, expression, text(), text(), text())
	}
}

func TestStateLimitFallsBackToRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var text strings.Builder
	for range 2000 {
		text.WriteString(joinRandomParts(random, 60, "a", "b") + "\n")
	}
	assertMatchesRegexp(t, `a[ab]{14}$`, text.String())
}

func FuzzAgreesWithRegexp(f *testing.F) {
	f.Add(`(?i)task|^\w+é$`, "TAS\u212a\r\nabé\n")
	f.Fuzz(func(t *testing.T, expression, text string) { assertMatchesRegexp(t, expression, text) })
}
