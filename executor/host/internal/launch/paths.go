package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/executord/executord/mcpbridge/config/hostpath"
)

const (
	maxSymlinks  = 40   // the number of symlinks that Linux follows in one path
	maxPathBytes = 4095 // the maximum path length on Linux
)

// tracePath returns the real path of every file visited while resolving the absolute path: directories,
// symlinks, and last the target. Missing components are used literally. Write access to
// any of them is enough to change the target.
func tracePath(path string) []string {
	if len(path) > maxPathBytes {
		return []string{filepath.Clean(path)}
	}
	var visited []string
	currentDir, rest, symlinkCount := "/", strings.Split(path, "/"), 0
	for len(rest) > 0 {
		next := filepath.Join(currentDir, rest[0])
		rest, visited = rest[1:], append(visited, next)
		target, err := os.Readlink(next)
		if err != nil || symlinkCount == maxSymlinks {
			currentDir = next
			continue
		}
		symlinkCount++
		if filepath.IsAbs(target) {
			currentDir = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return visited
}

// resolvePath resolves the symlinks in an absolute path, which need not exist.
func resolvePath(path string) string {
	visited := tracePath(path)
	return visited[len(visited)-1]
}

// findTraversedRoot returns the first of roots that resolving path traverses, or "".
func findTraversedRoot(path string, roots []string) string {
	for _, step := range tracePath(path) {
		for _, root := range roots {
			if hostpath.IsWithin(step, root) {
				return root
			}
		}
	}
	return ""
}

// makeAbsolute resolves path against dir. Unlike filepath.Join it preserves "..", whose meaning depends on symlinks.
func makeAbsolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// ensureWorkingDir returns the real path of dir inside workspace, and creates it if it is missing:
// a new workspace is empty, and servers start before anything else can populate it.
func ensureWorkingDir(workspace, dir string) (string, error) {
	path := resolvePath(makeAbsolute(workspace, dir))
	if !hostpath.IsWithin(path, workspace) {
		return "", fmt.Errorf("cwd %.200q is outside the session's workspace; "+
			"use a relative path that no link leads out of, or list the server with that cwd in this machine's settings", dir)
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return "", fmt.Errorf("open the workspace: %w", err)
	}
	defer root.Close()
	// In the uid tier, children access the workspace through its group.
	if err := root.MkdirAll("."+strings.TrimPrefix(path, workspace), 0o770); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("cwd %.200q cannot be created: %w; name a directory", dir, errors.Unwrap(err))
	}
	return path, checkDir(path)
}

func checkDir(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return fmt.Errorf("cwd %.200q cannot be used: %w; name a directory that exists", path, errors.Unwrap(err))
	case !info.IsDir():
		return fmt.Errorf("cwd %.200q is not a directory; name one", path)
	}
	return nil
}
