package sandbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// createTree creates executable files from "name", "name: content" and "name -> target". $ is the root.
func createTree(t *testing.T, entries ...string) (root string) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	for _, entry := range entries {
		name, target, isLink := strings.Cut(strings.ReplaceAll(entry, "$", root), " -> ")
		name, content, _ := strings.Cut(name, ": ")
		path := filepath.Join(root, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755))
		if isLink {
			err = errors.Join(err, os.Symlink(target, path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(content), 0o755))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestProgramPathsGrantInstallationsAndNoCredentials(t *testing.T) {
	home := createTree(t,
		".cargo/bin/tool", ".cargo/credentials.toml", ".ssh/key", "bin/mine", "lib/mine",
		".local/bin/cli -> ../../.nvm/lib/node_modules/cli/index.js", ".local/share/keyrings/login",
		".nvm/lib/node_modules/cli/index.js", ".nvm/lib/node_modules/dependency/index.js",
		"project/.env", "project/.venv/pyvenv.cfg", "project/.venv/bin/server: #!$/project/.venv/bin/python",
		"project/.venv/bin/python -> $/python/bin/python3", "python/bin/python3", "python/lib/os.py",
	)
	t.Setenv("HOME", home)
	paths := ProgramPaths([]string{home + "/.cargo/bin", home + "/.local/bin", home + "/bin", home, "/", "relative"}, home+"/project/.venv/bin/server")
	pathAccess := newPathAccess(Policy{Read: paths}, nil, TierNone)
	for name, expected := range map[string]bool{
		".cargo/bin/tool": true, "bin/mine": true, ".nvm/lib/node_modules/dependency/index.js": true, "project/.venv/pyvenv.cfg": true, "python/lib/os.py": true,
		".cargo/credentials.toml": false, ".ssh/key": false, "lib/mine": false, ".local/share/keyrings/login": false, "project/.env": false,
	} {
		if pathAccess.CanRead(filepath.Join(home, name)) != expected {
			t.Errorf("%s should be readable: %v; got %q", name, expected, paths)
		}
	}
}

func TestResolverMatchesEvalSymlinks(t *testing.T) {
	root := createTree(t, "a/b/file", "a/up -> ..", "a/abs -> $/a/b", "b -> a/abs/../up/a", "a/b/loop -> loop", "a/b/gone -> nowhere")
	names := []string{"a", "a", "b", "b", "up", "abs", "file", "loop", "gone", "..", "."}
	random, existingCount := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		path := root
		for range 1 + random.IntN(5) {
			path = fmt.Sprint(path, "/", names[random.IntN(len(names))])
		}
		expected, err := filepath.EvalSymlinks(path)
		if got := (resolver{}).resolve(path); err == nil && (got.path != expected || !got.exists) {
			t.Fatalf("%s: got %+v, expected %s", path, got, expected)
		} else if err == nil {
			existingCount++
		}
	}
	if existingCount < 300 {
		t.Errorf("only %d paths existed", existingCount)
	}
}

func TestRemoveTreeRemovesReadOnlyDirsWithoutFollowingSymlinks(t *testing.T) {
	root := createTree(t, "tree/locked/deep/file", "tree/locked/out -> $/kept", "kept/file")
	err := errors.Join(os.Chmod(root+"/tree/locked/deep", 0), os.Chmod(root+"/tree/locked", 0o500), RemoveTree(root+"/tree"))
	remaining, _ := filepath.Glob(root + "/*/*")
	if err != nil || len(remaining) != 1 || remaining[0] != root+"/kept/file" {
		t.Errorf("got %v, and %q is left", err, remaining)
	}
}
