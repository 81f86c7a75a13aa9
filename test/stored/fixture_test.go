//go:build linux

// Package stored checks that the current code opens the data that earlier releases wrote. Each test
// restores a fixture from testdata and runs a built binary or a documented package on it, as a user does
// after an upgrade. testdata/v1/README.md describes the fixtures.
package stored

import (
	"bytes"
	"compress/gzip"
	"encoding/json/v2"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

type object = map[string]any

// fixture is one directory of testdata, and a private copy of its state directory.
type fixture struct {
	t        *testing.T
	dir      string // in testdata; read-only
	home     string // the copy of dir/home
	settings string // the content of the settings file
}

// restoreFixture copies testdata/name/home, if it exists, to a new state directory. It decompresses each .gz
// file, and sets the modes that the product uses, which git does not store.
func restoreFixture(t *testing.T, name string) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{t: t, dir: filepath.Join("testdata", name), home: t.TempDir(), settings: "{}"}
	for path, content := range readTree(t, filepath.Join(f.dir, "home")) {
		data := []byte(content)
		path, isCompressed := strings.CutSuffix(path, ".gz")
		if isCompressed {
			data = assert.Must(io.ReadAll(assert.Must(gzip.NewReader(bytes.NewReader(data)))))
		}
		path = filepath.Join(f.home, path)
		assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	return f
}

// readTree returns the content of each regular file below dir, by relative path. A missing dir is empty.
func readTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files, tree := map[string]string{}, os.DirFS(dir)
	if _, err := os.Stat(dir); os.IsNotExist(err) {
		return files
	}
	assert.NoError(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := fs.ReadFile(tree, path)
		files[path] = string(data)
		return err
	}))
	return files
}

func (f *fixture) readFile(name string) string {
	return string(assert.Must(os.ReadFile(filepath.Join(f.dir, name))))
}

func (f *fixture) decodeFile(name string, value any) {
	f.t.Helper()
	assert.NoError(f.t, json.Unmarshal([]byte(f.readFile(name)), value))
}

// writeTempFile writes content to a new file outside the state directory, and returns its path.
func (f *fixture) writeTempFile(name, content string) string {
	f.t.Helper()
	path := filepath.Join(f.t.TempDir(), name)
	assert.NoError(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// rebindFile renames a file whose name depends on a base URL, because a test's server has another port
// than the fixture's had. formatPath is the released naming rule: the rename fails unless it yields the
// fixture's path, and the product finds the file only if it still follows that rule.
func (f *fixture) rebindFile(baseURL string, formatPath func(baseURL string) string) {
	f.t.Helper()
	var manifest struct {
		BaseURL string `json:"base_url"`
	}
	f.decodeFile("manifest.json", &manifest)
	assert.NoError(f.t, os.Rename(filepath.Join(f.home, formatPath(manifest.BaseURL)), filepath.Join(f.home, formatPath(baseURL))))
}

// newCommand returns a command for a program in ./cmd that uses the restored state directory. It inherits
// no variable, and has fakeserver on its PATH.
func (f *fixture) newCommand(program string, env []string, args ...string) *exec.Cmd {
	f.t.Helper()
	cmd := exec.Command(testkit.Binary(f.t, "./cmd/"+program), args...)
	cmd.Dir = f.t.TempDir()
	cmd.Env = slices.Concat(env, []string{
		"PATH=/usr/bin:/bin:" + filepath.Dir(testkit.Binary(f.t, "./test/support/fakeserver")),
		"BMA_HOME=" + f.home,
		"EXECUTORD_SETTINGS=" + f.writeTempFile("executord.yaml", f.settings),
		"AWS_EC2_METADATA_DISABLED=true",
	})
	return cmd
}

// startCommand starts a program, which is stopped when the test ends.
func (f *fixture) startCommand(program string, env []string, args ...string) *testkit.Daemon {
	f.t.Helper()
	return testkit.StartDaemon(f.t, f.newCommand(program, env, args...))
}

// runCommand runs a program that must exit with status 0, and returns its stdout and stderr.
func (f *fixture) runCommand(program string, env []string, args ...string) string {
	f.t.Helper()
	process := f.startCommand(program, env, args...)
	assert.Equal(f.t, process.Wait(), 0, "exit code")
	return process.Output()
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	assert.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}
