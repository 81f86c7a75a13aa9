package tools

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/test/support/assert"
)

func TestGlobAndList(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a.go", "b.txt", "src/c.go", "src/deep/er/d.go", ".git/e.go", ".hidden/f.go", "odd\nname"} {
		f.writeFile(name, "")
	}
	assert.NoError(t, os.Symlink("src", f.resolvePath("link")))
	for pattern, expected := range map[string]string{
		"*.go":                 "a.go",
		"**/*.go":              ".hidden/f.go a.go src/c.go src/deep/er/d.go",
		"src/**/*.go":          "src/c.go src/deep/er/d.go",
		"./src/*":              "src/c.go src/deep",
		"src/*/":               "src/deep",
		"*/*/*/?.go":           "src/deep/er/d.go",
		"{b.txt,src/c.go}":     "b.txt src/c.go",
		"src/c.go":             "src/c.go",
		".git/*":               ".git/e.go",
		"odd*":                 `"odd\nname"`,
		f.Workspace + "/*.txt": "b.txt",
	} {
		f.assertOutput(Glob{Pattern: pattern}, strings.ReplaceAll(expected, " ", "\n")+"\n")
	}
	f.assertOutput(Glob{Pattern: "*.go", Path: "src"}, "src/c.go\n")
	f.assertOutput(Glob{Pattern: "missing/*"}, "no matches\n")
	f.assertError(Glob{Pattern: "*", Path: "missing"}, "no such file")
	f.assertError(Glob{Pattern: "[a"}, "unclosed")
	f.assertError(Glob{Pattern: strings.Repeat("{a,b}", 40)}, "more than 1024 choices")
	f.assertOutput(List{Path: "src"}, "c.go\ndeep/\n")
}

func TestGrep(t *testing.T) {
	f := newFixture(t)
	f.writeFile("a.go", "\uFEFFneedle\r\nhay\r\nlast needle")
	f.writeFile("src/b.txt", "hay\n\nNeedle needle\n")
	f.writeFile("binary", "needle\x00")
	f.writeFile(".git/c", "needle")
	const binary = "[binary files that were not searched: 1]\n"
	f.assertOutput(Grep{Pattern: "needle"}, "a.go:1:needle\na.go:3:last needle\nsrc/b.txt:3:Needle needle\n"+binary)
	f.assertOutput(Grep{Pattern: "^needle$", Glob: "*.go"}, "a.go:1:needle\n")
	f.assertOutput(Grep{Pattern: "(?i)^NEEDLE ", Glob: "src/**"}, "src/b.txt:3:Needle needle\n")
	f.assertOutput(Grep{Pattern: "^$", Path: "src/b.txt"}, "src/b.txt:2:\n")
	f.assertOutput(Grep{Pattern: `hay\nlast`}, "no matches\n"+binary)
	f.assertError(Grep{Pattern: "needle", Path: "binary"}, "binary file")
	f.assertError(Grep{Pattern: "f("}, "missing closing )")
}

func TestGrepCountsLinesAcrossBuffers(t *testing.T) {
	f := newFixture(t)
	longLine := strings.Repeat("x", 3*grepBufferSize)
	f.writeFile("big", strings.Repeat("hay hay\n", 50_000)+"needle\n"+longLine+"needle"+longLine+"\n"+strings.Repeat("hay\n", 50_000)+"needle")
	got := strings.Split(joinText(f.runTool(Grep{Pattern: "needle"})), "\n")
	if len(got) != 4 || got[0] != "big:50001:needle" || got[2] != "big:100003:needle" ||
		!strings.HasPrefix(got[1], "big:50002:xxx") || !strings.Contains(got[1], "xneedlex") || len(got[1]) > 2*maxExcerptBytes {
		t.Errorf("got %.200q", got)
	}
}

func TestLongListingReturnsSortedPrefixAndTotal(t *testing.T) {
	f := newFixture(t)
	var paths, matches strings.Builder
	for i := range 1500 {
		name := fmt.Sprintf("%02d/%s%04d", i/300, strings.Repeat("n", 100), i)
		f.writeFile(name, "x\nx\n")
		fmt.Fprintf(&paths, "%s\n", name)
		fmt.Fprintf(&matches, "%s:1:x\n%[1]s:2:x\n", name)
	}
	for input, fullOutput := range map[Input]string{Glob{Pattern: "*/*"}: paths.String(), Grep{Pattern: "x"}: matches.String()} {
		result := f.runTool(input)
		f.assertFitsFrame(result)
		listing, notice, _ := strings.Cut(joinText(result), "[truncated: ")
		expected := fmt.Sprintf("the first %d of %d matches", strings.Count(listing, "\n"), strings.Count(fullOutput, "\n"))
		if len(listing) < DefaultLimit/2 || !strings.HasPrefix(fullOutput, listing) || !strings.HasPrefix(notice, expected) {
			t.Errorf("%v shows %d bytes, then %q", input, len(listing), notice)
		}
	}
}

func TestReadOfLargeFileStopsAtDeadline(t *testing.T) {
	f := newFixture(t)
	f.writeFile("huge", strings.Repeat("line\n", 10_000))
	assert.NoError(t, os.Truncate(f.resolvePath("huge"), 1<<40))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if got := joinText(f.set.Run(ctx, Read{Path: "huge", Offset: 1 << 40}, Call{})); got != "tool timed out" {
		t.Errorf("got %q", got)
	}
}

// BenchmarkGoSource searches Go's source tree, and compares the tools with find, rg and grep.
func BenchmarkGoSource(b *testing.B) {
	f := newFixture(b)
	root, err := exec.Command("go", "env", "GOROOT").Output()
	assert.NoError(b, err)
	tree, err := filepath.EvalSymlinks(strings.TrimSpace(string(root)) + "/src")
	assert.NoError(b, err)
	f.Policy.Read = append(f.Policy.Read, tree)
	runComparison := func(name string, input Input, baselines ...[]string) {
		b.Run(name+"/ours", func(b *testing.B) {
			for b.Loop() {
				if result := f.runTool(input); result.IsError || strings.HasPrefix(joinText(result), "no matches") {
					b.Fatal(joinText(result))
				}
			}
		})
		for _, argv := range baselines {
			b.Run(name+"/"+argv[0], func(b *testing.B) {
				if _, err := exec.LookPath(argv[0]); err != nil {
					b.Skip(err)
				}
				for b.Loop() {
					if _, err := exec.Command(argv[0], argv[1:]...).Output(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
	runComparison("glob", Glob{Pattern: "**/*_test.go", Path: tree}, []string{"find", tree, "-name", "*_test.go"})
	for _, c := range [][2]string{
		{"literal", "ErrDeadlineExceeded"}, {"frequent", "return"}, {"regexp", `func \w+Context\(`},
		{"choices", "TODO|FIXME|XXX"}, {"anycase", "(?i)deadline exceeded"}, {"noliteral", `[A-Z]{12}[0-9]{3}`},
	} {
		runComparison(c[0], Grep{Pattern: c[1], Path: tree},
			[]string{"rg", "-n", "--no-ignore", "--hidden", c[1], tree}, []string{"grep", "-rnIP", c[1], tree})
	}
}
