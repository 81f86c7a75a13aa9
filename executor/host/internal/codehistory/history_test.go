package codehistory

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

func writeFile(t testing.TB, path string) {
	t.Helper()
	assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	assert.NoError(t, os.WriteFile(path, []byte("x"), 0o644))
}

func newProject(t *testing.T) (root string, history *History, code Code) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	for _, name := range []string{"app/main.py", "app/lib/a.py", "other/b.py", "other/json/d.py", "linked/c.js"} {
		writeFile(t, filepath.Join(root, name))
	}
	assert.NoError(t, os.Symlink("../linked", root+"/app/package"))
	return root, New(t.TempDir()), Code{ID: "db", Key: "db", Paths: []string{root + "/app"}, Steps: []string{root}}
}

func listChangedFiles(t *testing.T, history *History, code Code) []string {
	t.Helper()
	change, err := history.Check(code)
	assert.NoError(t, err)
	if change == nil {
		return nil
	}
	return change.Files
}

func TestCheckFindsChangesInAnotherChildsInterval(t *testing.T) {
	for name, test := range map[string]struct {
		writer, expected string
		modify           func(root string) error
	}{
		"renamed directory": {"files", "app/json", func(root string) error { return os.Rename(root+"/other/json", root+"/app/json") }},
		"symlink target":    {"files", "linked/c.js", func(root string) error { return os.Truncate(root+"/linked/c.js", 0) }},
		"hard link":         {"files", "app/b.py", func(root string) error { return os.Link(root+"/other/b.py", root+"/app/b.py") }},
		"other directory":   {"files", "", func(root string) error { return os.Truncate(root+"/other/b.py", 0) }},
		"data file":         {"files", "", func(root string) error { return os.WriteFile(root+"/app/lib/notes.md", nil, 0o644) }},
		"own change":        {"db", "", func(root string) error { return os.Truncate(root+"/app/main.py", 0) }},
	} {
		root, history, code := newProject(t)
		end, err := history.BeginWrites(test.writer, []string{root})
		assert.NoError(t, err)
		assert.NoError(t, test.modify(root))
		assert.NoError(t, end())
		writeFile(t, root+"/app/main.py") // outside the interval
		var expected []string
		if test.expected != "" {
			expected = []string{filepath.Join(root, test.expected)}
		}
		assert.Equal(t, listChangedFiles(t, history, code), expected, name)
	}
}

func TestIntervalOfKilledProcessStillCounts(t *testing.T) {
	root, history, code := newProject(t)
	stored := fmt.Sprintf(`{"version":1,"intervals":[{"id":"KILLED","writer":"files","roots":[%q],"start":%d,"end":%d}],"servers":{}}`,
		root, takeTimestamp(), int64(openEnd))
	assert.NoError(t, os.MkdirAll(history.dir, 0o700))
	assert.NoError(t, os.WriteFile(history.getPath(), []byte(stored), 0o600))
	writeFile(t, root+"/app/main.py")
	assert.Equal(t, listChangedFiles(t, history, code), []string{root + "/app/main.py"}, "before the interval is found abandoned")
	writeFile(t, root+"/app/lib/a.py")
	assert.Equal(t, listChangedFiles(t, history, code), []string{root + "/app/main.py"}, "afterwards")
}

func TestCorruptHistoryIsAnError(t *testing.T) {
	_, history, code := newProject(t)
	writeFile(t, history.getPath())
	_, err := history.Check(code)
	assert.Contains(t, fmt.Sprint(err), history.getPath(), "delete that file")
}
