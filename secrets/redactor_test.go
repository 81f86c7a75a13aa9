package secrets

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

func newRedactorWith(values ...string) *Redactor {
	r := NewRedactor()
	for _, value := range values {
		r.Add("S", NewValue(value))
	}
	return r
}

func generateText(rng *rand.Rand, alphabet string, length int) string {
	b := make([]byte, length)
	for i := range b {
		b[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return string(b)
}

func escapeAsGoJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted[1 : len(quoted)-1])
}

func TestFindMatchesEveryEncoding(t *testing.T) {
	const secret = "p/a\"s\\s <w>&é🔑\n+~*'!"
	r := newRedactorWith(secret)
	for encoder, text := range map[string]string{
		"plain":              secret,
		"Go":                 escapeAsGoJSON(secret),
		"Node":               `p/a\"s\\s <w>&é🔑\n+~*'!`,
		"Python":             `p/a\"s\\s <w>&\u00e9\ud83d\udd11\n+~*'!`,
		"PHP":                `p\/a\"s\\s <w>&\u00e9\ud83d\udd11\n+~*'!`,
		"QueryEscape":        url.QueryEscape(secret),
		"PathEscape":         url.PathEscape(secret),
		"encodeURIComponent": `p%2Fa%22s%5Cs%20%3Cw%3E%26%C3%A9%F0%9F%94%91%0A%2B~*'!`,
		"URLSearchParams":    `p%2Fa%22s%5Cs+%3Cw%3E%26%C3%A9%F0%9F%94%91%0A%2B%7E*%27%21`,
		"UrlEncode":          `p%2fa%22s%5cs+%3cw%3e%26%c3%a9%f0%9f%94%91%0a%2b%7e*%27!`,
		"quote":              `p/a%22s%5Cs%20%3Cw%3E%26%C3%A9%F0%9F%94%91%0A%2B~%2A%27%21`,
	} {
		for _, text := range []string{text, escapeAsGoJSON(text)} {
			if got := r.Find([]byte("<<" + text + ">>")); !slices.Equal(got, []Match{{2, 2 + len(text), "S"}}) {
				t.Errorf("%s %s: %v", encoder, text, got)
			}
		}
	}
}

func TestRemoveUnmasksOnlyThatSecret(t *testing.T) {
	r := newRedactorWith("first-secret")
	r.Add("T", NewValue("second-secret"))
	r.Remove(NewValue("first-secret"))
	if got := r.String("first-secret second-secret"); got != "first-secret [redacted:T]" {
		t.Error(got)
	}
}

func TestFindMatchesSecretInsideLargerBase64(t *testing.T) {
	for _, secret := range []string{"??>>~~??", "???>>>~~~", "??>>~~??>>", strings.Repeat("long?>~secret", 9)} {
		r := newRedactorWith(secret)
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			for _, before := range []string{"", "\xff", "u:", "\xff\xff\xff"} {
				text := encoding.EncodeToString([]byte(before + secret + "\xffafter"))
				for _, text := range []string{text, strings.ReplaceAll(text, "/", `\/`)} {
					if got := r.Find([]byte(text)); len(got) != 1 || got[0].End-got[0].Start < len(secret)*4/3-1 {
						t.Errorf("%q after %q: %v in %s", secret, before, got, text)
					}
				}
			}
		}
	}
	secret := strings.Repeat("0123456789", 9)
	text := base64.StdEncoding.EncodeToString([]byte(secret))
	if got := newRedactorWith(secret).String(text[:76] + "\n" + text[76:]); got != Mask("S") {
		t.Errorf("wrapped lines: %s", got)
	}
}

func TestCredentialPartsOfCompositeSecretAreMasked(t *testing.T) {
	const line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
	const pem = "-----BEGIN PRIVATE KEY-----\n" + line + "\nAB==\n-----END PRIVATE KEY-----\n"
	for _, c := range []struct{ secret, masked, unmasked string }{
		{"Bearer " + token, token, "Bearer"},
		{"Basic " + base64.StdEncoding.EncodeToString([]byte("someuser:"+token)), token, "someuser"},
		{token + "\n", token, "\n"},
		{"postgres://someuser:p%40ssw0rd!@db1,db2/app", "p@ssw0rd!", "someuser"},
		{"postgres://postgres:postgres@db/app", "postgres:postgres", "postgres"},
		{"https://example.com/mcp?region=eu-west-1&api_key=" + token, token, "eu-west-1"},
		{"Server=database;Password=" + token + ";", token, "database"},
		{pem, line, "-----BEGIN PRIVATE KEY-----"},
		{`{"token_type":"Bearer","refresh_token":"` + token + `"}`, token, "Bearer"},
		{`{"headers":{"Authorization":"Bearer ` + token + `","Accept":"application/json"}}`, token, "application/json"},
		{`{"project_id":"some-project","private_key":"` + escapeAsGoJSON(pem) + `"}`, line, "some-project"},
	} {
		r := newRedactorWith(c.secret)
		if len(r.Find([]byte(c.masked))) != 1 || r.String(c.masked) != Mask("S") || r.String(c.unmasked) != c.unmasked {
			t.Errorf("%q: %q and %q", c.secret, r.String(c.masked), r.String(c.unmasked))
		}
	}
}

func TestShortSecretsAreMaskedInLogsButNotInFiles(t *testing.T) {
	r := newRedactorWith("", "1", "ab", "4711", "hunter2")
	const text = "status 1 ab pin=4711 hunter2"
	if got := r.String(text); got != "status 1 ab pin=[redacted:S] [redacted:S]" || r.Find([]byte(text)) != nil {
		t.Error(got, r.Find([]byte(text)))
	}
}

func TestOverlappingMatchesMergeAndAdjacentMatchesDoNot(t *testing.T) {
	r := NewRedactor()
	r.Add("A", NewValue("aaaa1234"))
	r.Add("B", NewValue("1234bbbb"))
	if got := r.String("aaaa1234bbbb1234bbbb."); got != "[redacted:A][redacted:B]." {
		t.Error(got)
	}
}

func TestFindWithoutMatchDoesNotAllocate(t *testing.T) {
	r, text := newRedactorWith(token), []byte(strings.Repeat("nearly "+token[1:], 100))
	if n := testing.AllocsPerRun(10, func() { r.Find(text) }); n != 0 {
		t.Error(n)
	}
}

// newRandomCase uses a three-character alphabet, so that secrets repeat, overlap and nest.
func newRandomCase(rng *rand.Rand) (r *Redactor, text string) {
	r = NewRedactor()
	var values []string
	for i := range 1 + rng.IntN(4) {
		values = append(values, generateText(rng, "aab\"", 4+rng.IntN(1+rng.IntN(40))))
		r.Add(fmt.Sprint(i), NewValue(values[i]))
	}
	for range rng.IntN(12) {
		encodings := listEncodings(values[rng.IntN(len(values))])
		encoding := encodings[rng.IntN(len(encodings))]
		prefix, suffix := encoding[:rng.IntN(len(encoding))], encoding[rng.IntN(len(encoding)):]
		text += []string{encoding, prefix, suffix, generateText(rng, "ab", 9)}[rng.IntN(4)]
	}
	return r, text
}

func TestSamplingAndAutomatonMatchNaiveSearch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		r, text := newRandomCase(rng)
		for _, m := range []*matcher{r.loadStrong(), &r.loadWeak().base64} {
			var expected []Match
			for _, p := range m.patterns {
				for i := range len(text) {
					if strings.HasPrefix(text[i:], p.text) {
						expected = append(expected, Match{i, i + len(p.text), p.name})
					}
				}
			}
			expected = mergeMatches(expected)
			sampledMatches, automatonMatches := mergeMatches(m.find([]byte(text))), newAutomaton(m.patterns).find([]byte(text))
			if !slices.Equal(sampledMatches, expected) || !slices.Equal(automatonMatches, expected) {
				t.Fatalf("%q in %q:\nsampled %v\nautomaton %v\nwant %v", m.patterns, text, sampledMatches, automatonMatches, expected)
			}
		}
	}
}

func TestWriterOutputIsIndependentOfWriteBoundaries(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 150 {
		r, text := newRandomCase(rng)
		var splits [][][]byte
		for i := range len(text) {
			splits = append(splits, [][]byte{[]byte(text[:i]), []byte(text[i:])})
		}
		for size := 1; size < 12; size++ {
			splits = append(splits, slices.Collect(slices.Chunk([]byte(text), size)))
		}
		expected := r.String(text)
		for _, chunks := range splits {
			var out bytes.Buffer
			w := r.Writer(&out)
			for _, chunk := range chunks {
				if n, err := w.Write(chunk); n != len(chunk) || err != nil {
					t.Fatal(n, err)
				}
			}
			if err := w.Close(); err != nil || out.String() != expected {
				t.Fatalf("%q gave %q, %v; expected %q", chunks, &out, err, expected)
			}
		}
	}
}

func TestWriterBuffersOnlySecretPrefixes(t *testing.T) {
	var out bytes.Buffer
	w := newRedactorWith(token, "zzzzzzzz").Writer(&out)
	fmt.Fprint(w, "ready\nusing tok_4f")
	if out.String() != "ready\nusing " {
		t.Errorf("%q", &out)
	}
	for range 1000 {
		fmt.Fprint(w, "zzzzz")
	}
	if pendingCount := len(w.(*maskingWriter).pending); pendingCount > 7 || out.String() != "ready\nusing tok_4f"+Mask("S") {
		t.Errorf("%q, holding %d bytes", &out, pendingCount)
	}
}

func TestResultWriterDoesNotMaskShortSecrets(t *testing.T) {
	var out bytes.Buffer
	w := newRedactorWith(token, "pass").ResultWriter(&out)
	fmt.Fprint(w, "pass ", token[:5])
	fmt.Fprint(w, token[5:])
	if err := w.Close(); err != nil || out.String() != "pass "+Mask("S") {
		t.Error(&out, err)
	}
}

// Comparing at every position would read tens of gigabytes here.
func TestRepetitiveTextTakesLinearTime(t *testing.T) {
	secret := strings.Repeat("a", 100_000) + "b"
	text := []byte(strings.Repeat("a", 4<<20) + "b")
	if got := newRedactorWith(secret).Find(text); !slices.Equal(got, []Match{{len(text) - len(secret), len(text), "S"}}) {
		t.Error(got)
	}
}

func TestSecretIsMaskedAfterAddReturns(t *testing.T) {
	r := NewRedactor()
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() {
			secret := fmt.Sprint(token, i, ".")
			r.Add("S", NewValue(secret))
			if got := r.String(secret); got != Mask("S") {
				t.Error(got)
			}
		})
	}
	wg.Wait()
}

func BenchmarkFind(b *testing.B) {
	const alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	rng := rand.New(rand.NewPCG(5, 6))
	texts := []struct{ name, text string }{
		{"small", `{"jsonrpc":"2.0","id":17,"result":{"content":[{"type":"text","text":"hello"}]}}`},
		{"text", generateText(rng, "eeettaaooiinnsshrdlcumwfgypb     ,.", 512<<10)},
		{"base64", generateText(rng, alphanumeric+"+/", 512<<10)},
	}
	for _, set := range []struct{ count, length int }{{1, 40}, {50, 40}, {1, 8}, {50, 8}} {
		r := NewRedactor()
		for range set.count {
			r.Add("S", NewValue(generateText(rng, alphanumeric, set.length)))
		}
		for _, c := range texts {
			b.Run(fmt.Sprintf("%dx%dB/%s", set.count, set.length, c.name), func(b *testing.B) {
				text := []byte(c.text)
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					r.Find(text)
				}
			})
		}
	}
}

func BenchmarkFindRepetitive(b *testing.B) {
	r, text := newRedactorWith(strings.Repeat("a", 63)+"b"), bytes.Repeat([]byte("a"), 512<<10)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r.Find(text)
	}
}

func BenchmarkAdd(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		newRedactorWith("ghp_Zx81kQm2Lr7Tb4Vc9Nd3Hs6Jw0Fy5Ga1Ep8Uo").Find(nil)
	}
}
