package secrets

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestWeakSecretIsMaskedAsWholeToken(t *testing.T) {
	r := newRedactorWith("hunter2", "postgres", "p@ss!")
	for _, template := range []string{
		"HIDE", "pw=HIDE;", "(HIDE) HIDE.", `"a\nHIDE"`, `a\u003dHIDE`, "a%3DHIDE", "\x1b[1;31mHIDE\x1b[0m", "“HIDE”",
		"KEEP3", "aKEEP", "KEEP_", "a_KEEP", "%41KEEP", `\u0041KEEP`, "[redacted:KEEP]",
	} {
		for _, secret := range []string{"hunter2", "postgres"} {
			text := strings.NewReplacer("HIDE", secret, "KEEP", secret).Replace(template)
			if actual, expected := r.String(text), strings.NewReplacer("HIDE", Mask("S"), "KEEP", secret).Replace(template); actual != expected {
				t.Errorf("%q became %q, expected %q", text, actual, expected)
			}
		}
	}
	for _, text := range []string{"p%40ss%21", "aHVudGVyMg==", "Basic dXNlcjpodW50ZXIy"} {
		if !strings.Contains(r.String(text), Mask("S")) {
			t.Errorf("the encoded secret in %q is not masked", text)
		}
	}
}

func TestScopeSharesOnlyStrongSecrets(t *testing.T) {
	session := NewRedactor()
	owner, other := session.NewScope(), session.NewScope()
	for _, value := range []string{"hunter2", "changeme", "postgres", "true", "qxzvbnmwrtkp", token} {
		owner.Add("S", NewValue(value))
	}
	owner.SetPublicNames([]string{"postgres", token})
	text := "hunter2 changeme postgres true qxzvbnmwrtkp " + token
	for r, expected := range map[*Redactor]string{
		owner: "* * postgres true * *", other: "hunter2 changeme postgres true * *", session: "hunter2 changeme postgres true * *",
	} {
		if actual := strings.ReplaceAll(r.String(text), Mask("S"), "*"); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}

// maskInChunks passes text to r's Writer in writes of the sizes that nextSize returns.
func maskInChunks(t *testing.T, r *Redactor, text string, nextSize func() int) string {
	t.Helper()
	var out bytes.Buffer
	w := r.Writer(&out)
	for text != "" {
		size := min(nextSize(), len(text))
		if _, err := w.Write([]byte(text[:size])); err != nil {
			t.Fatal(err)
		}
		text = text[size:]
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// Each text is built from words and separators, so the expected output needs no search.
func TestWholeTokenMatchingIsIndependentOfWriteBoundaries(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	separators := []string{" ", "\n", "=", `"`, `\n`, `\u003d`, "%20", "\x1b[0m", "é", strings.Repeat(".", contextLength)}
	for range 200 {
		values := []string{generateText(rng, "ab1", 3+rng.IntN(4)), generateText(rng, "ab1", 3+rng.IntN(4))}
		r := newRedactorWith(values...)
		var text, expected strings.Builder
		for i := range 1 + rng.IntN(12) {
			if i > 0 {
				separator := separators[rng.IntN(len(separators))]
				text.WriteString(separator)
				expected.WriteString(separator)
			}
			value := values[rng.IntN(2)]
			word := []string{value, value, value + value, "a" + value, value + "_", value[1:], strings.Repeat(value, 9)}[rng.IntN(7)]
			text.WriteString(word)
			if slices.Contains(values, word) {
				word = Mask("S")
			}
			expected.WriteString(word)
		}
		for _, maxSize := range []int{1, 2, 5, 11, 40, 1000} {
			if actual := maskInChunks(t, r, text.String(), func() int { return 1 + rng.IntN(maxSize) }); actual != expected.String() {
				t.Fatalf("%q in %q, writes of up to %d bytes:\ngot      %q\nexpected %q", values, &text, maxSize, actual, &expected)
			}
		}
	}
}

func FuzzWriterEqualsString(f *testing.F) {
	f.Add("a-a-a-a xa-a a-a", "a-a", uint8(0))
	f.Add("hunter2hunter2 %3Dhunter2"+token+"hunter2", "hunter2", uint8(2))
	f.Fuzz(func(t *testing.T, text, value string, size uint8) {
		r := newRedactorWith(value, token)
		if actual, expected := maskInChunks(t, r, text, func() int { return 1 + int(size) }), r.String(text); actual != expected {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	})
}

func TestCheckInputRejectsOnlyEmittedMasks(t *testing.T) {
	session := newRedactorWith(token)
	if err := session.CheckInput([]byte(Mask("S"))); err != nil {
		t.Errorf("before any mask: %v", err)
	}
	session.NewScope().String(token)
	for input, isRejected := range map[string]bool{
		`"a [redacted:S] b"`: true, `"\u005bredacted\u003aS]"`: true, `"[redacted:OTHER] [redacted:S]"`: true,
		`"[redacted:OTHER]"`: false, `"[redacted:S"`: false, `"redacted"`: false,
	} {
		if _, ok := errors.AsType[*MaskedInputError](session.CheckJSONInput([]byte(input))); ok != isRejected {
			t.Errorf("%s: rejected is %v", input, ok)
		}
	}
}

func TestMessageWithoutSecretsDoesNotAllocate(t *testing.T) {
	r, text := newRedactorWith(token).NewScope(), []byte(`{"result":"[redacted:S] a\nb"}`)
	if count := testing.AllocsPerRun(10, func() { r.FindInJSON(text); _ = r.CheckJSONInput(text) }); count != 0 {
		t.Error(count)
	}
}
