package secrets

import "testing"

// For any file and value, setDotenv round-trips the value and changes no other variable.
func FuzzDotenv(f *testing.F) {
	f.Add("A=1 # c\r\nKEY=\"x\\\"\"#\nB='\n'", "it's ${x}\n")
	f.Add("\ufeffexport KEY= #\rKEY2=`", `\`)
	f.Add("A=\\", `'\${`)
	f.Fuzz(func(t *testing.T, text, value string) {
		updated, err := setDotenv(text, "KEY", value)
		if err != nil {
			return
		}
		target, ok, err := findLastAssignment(updated, "KEY")
		if !ok {
			t.Fatalf("%q lost the key: %v", updated, err)
		}
		if got, err := target.decodeValue(updated); err != nil || got.Reveal() != value {
			t.Fatalf("%q reads as %q, %v", updated, got.Reveal(), err)
		}
		before, _ := parseDotenv(text)
		after, _ := parseDotenv(updated)
		for i, a := range before {
			if b := after[i]; a.key != b.key || a.key != "KEY" && text[a.start:a.end] != updated[b.start:b.end] {
				t.Fatalf("%q became %q", text, updated)
			}
		}
	})
}

func FuzzParseRef(f *testing.F) {
	f.Add("vault:secret/a#b#c")
	f.Fuzz(func(t *testing.T, text string) {
		if ref, err := ParseRef(text); err == nil && ref.String() != text {
			t.Fatalf("%q became %q", text, ref)
		}
	})
}
