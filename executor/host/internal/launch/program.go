package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/executord/executord/sandbox"
)

// program is the executable file that a command resolves to.
type program struct {
	path string // with symlinks unresolved
	// interpreter is the path in a script's #! line. It is empty for a native program.
	interpreter string
}

// searchProgram finds the bare command name in dirs.
func searchProgram(name string, dirs []string) (program, error) {
	for _, dir := range dirs {
		if candidate, err := inspectProgram(filepath.Join(dir, name)); err == nil {
			return candidate, nil
		}
	}
	fix := "install it, name it by its absolute path, or add its directory to search_path in this machine's settings"
	if strings.ContainsAny(name, " \t") {
		fix = "no shell reads a command, so its arguments belong in args"
	}
	return program{}, notFoundError(fmt.Sprintf("command %.200q was not found in %.4000s; %s", name, strings.Join(dirs, ":"), fix))
}

// notFoundError wraps exec.ErrNotFound with a more specific message.
type notFoundError string

func (e notFoundError) Error() string { return string(e) }
func (notFoundError) Unwrap() error   { return exec.ErrNotFound }

// inspectProgram checks that path is an executable file, and reads its interpreter if it is a script.
func inspectProgram(path string) (program, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.ContainsAny(path, " \t"):
		return program{}, fmt.Errorf("command %.200q does not exist; no shell reads a command, so its arguments belong in args", path)
	case errors.Is(err, fs.ErrNotExist):
		return program{}, fmt.Errorf("command %.200q was not found: no such file; install it on this machine, or correct the path", path)
	case err != nil:
		return program{}, fmt.Errorf("command %.200q is not accessible: %w; check the path, and that the executor's user may traverse it",
			path, errors.Unwrap(err))
	case !info.Mode().IsRegular():
		return program{}, fmt.Errorf("command %q is not a regular file; name the program itself", path)
	case info.Mode()&0o111 == 0:
		return program{}, fmt.Errorf("command %q is not executable (permission denied); "+
			"run chmod +x on it, or make its interpreter the command", path)
	}
	return program{path: path, interpreter: sandbox.Interpreter(path)}, nil
}

// checkInterpreter detects a bad #! line, for which exec would return a misleading ENOENT.
func (p program) checkInterpreter() error {
	if strings.HasSuffix(p.interpreter, "\r") {
		return fmt.Errorf("script %q has Windows line endings, which break its #! line; convert it with dos2unix", p.path)
	}
	if _, err := os.Stat(p.interpreter); filepath.IsAbs(p.interpreter) && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("script %q needs the interpreter %q, which was not found; install it, or correct the #! line", p.path, p.interpreter)
	}
	return nil
}

// splitAbsolutePaths returns the absolute directories of a PATH value.
func splitAbsolutePaths(path string) []string {
	var dirs []string
	for _, dir := range filepath.SplitList(path) {
		if filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}
